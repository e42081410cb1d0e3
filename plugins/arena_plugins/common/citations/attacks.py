"""The papers of the attacks and evasions."""

from arena import Citation
from arena_plugins.common.citations import venues

TRAMER_2016 = Citation(
    key="tramer2016stealing",
    authors=("Florian Tramèr", "Fan Zhang", "Ari Juels", "Michael K. Reiter", "Thomas Ristenpart"),
    title="Stealing Machine Learning Models via Prediction APIs",
    venue=venues.USENIX_SECURITY,
    year=2016,
)
PAPERNOT_2017 = Citation(
    key="papernot2017practical",
    authors=(
        "Nicolas Papernot",
        "Patrick McDaniel",
        "Ian Goodfellow",
        "Somesh Jha",
        "Z. Berkay Celik",
        "Ananthram Swami",
    ),
    title="Practical Black-Box Attacks against Machine Learning",
    venue=venues.ASIA_CCS,
    year=2017,
)
CORREIA_SILVA_2018 = Citation(
    key="correiasilva2018copycat",
    authors=(
        "Jacson Rodrigues Correia-Silva",
        "Rodrigo F. Berriel",
        "Claudine Badue",
        "Alberto F. de Souza",
        "Thiago Oliveira-Santos",
    ),
    title="Copycat CNN: Stealing Knowledge by Persuading Confession with Random Non-Labeled Data",
    venue="International Joint Conference on Neural Networks (IJCNN)",
    year=2018,
    arxiv="1806.05476",
)
OREKONDY_2019 = Citation(
    key="orekondy2019knockoff",
    authors=("Tribhuvanesh Orekondy", "Bernt Schiele", "Mario Fritz"),
    title="Knockoff Nets: Stealing Functionality of Black-Box Models",
    venue=venues.CVPR,
    year=2019,
    arxiv="1812.02766",
)
JAGIELSKI_2020 = Citation(
    key="jagielski2020high",
    authors=(
        "Matthew Jagielski",
        "Nicholas Carlini",
        "David Berthelot",
        "Alex Kurakin",
        "Nicolas Papernot",
    ),
    title="High Accuracy and High Fidelity Extraction of Neural Networks",
    venue=venues.USENIX_SECURITY,
    year=2020,
    arxiv="1909.01838",
)
PAL_2020 = Citation(
    key="pal2020activethief",
    authors=(
        "Soham Pal",
        "Yash Gupta",
        "Aditya Shukla",
        "Aditya Kanade",
        "Shirish Shevade",
        "Vinod Ganapathy",
    ),
    title="ActiveThief: Model Extraction Using Active Learning and Unannotated Public Data",
    venue=venues.AAAI,
    year=2020,
)
TRUONG_2021 = Citation(
    key="truong2021data",
    authors=("Jean-Baptiste Truong", "Pratyush Maini", "Robert J. Walls", "Nicolas Papernot"),
    title="Data-Free Model Extraction",
    venue=venues.CVPR,
    year=2021,
    arxiv="2011.14779",
)
ROSENTHAL_2023 = Citation(
    key="rosenthal2023disguide",
    authors=("Jonathan Rosenthal", "Eric Enouen", "Hung Viet Pham", "Lin Tan"),
    title="DisGUIDE: Disagreement-Guided Data-Free Model Extraction",
    venue=venues.AAAI,
    year=2023,
    doi="10.1609/aaai.v37i8.26150",
)
SHA_2023 = Citation(
    key="sha2023steal",
    authors=("Zeyang Sha", "Xinlei He", "Ning Yu", "Michael Backes", "Yang Zhang"),
    title="Can't Steal? Cont-Steal! Contrastive Stealing Attacks Against Image Encoders",
    venue=venues.CVPR,
    year=2023,
    arxiv="2201.07513",
)
CHEN_2023 = Citation(
    key="chen2023ddae",
    authors=("Yanjiao Chen", "Rui Guan", "Xueluan Gong", "Jianshuo Dong", "Meng Xue"),
    title="D-DAE: Defense-Penetrating Model Extraction Attacks",
    venue=venues.IEEE_SP,
    year=2023,
)
GOLDREICH_1989 = Citation(
    key="goldreich1989hard",
    authors=("Oded Goldreich", "Leonid A. Levin"),
    title="A Hard-Core Predicate for All One-Way Functions",
    venue=venues.STOC,
    year=1989,
)
KUSHILEVITZ_1993 = Citation(
    key="kushilevitz1993learning",
    authors=("Eyal Kushilevitz", "Yishay Mansour"),
    title="Learning Decision Trees Using the Fourier Spectrum",
    venue="SIAM Journal on Computing",
    year=1993,
    entry_type="article",
)
CANETTI_2021 = Citation(
    key="canetti2021covert",
    authors=("Ran Canetti", "Ari Karchmer"),
    title="Covert Learning: How to Learn with an Untrusted Intermediary",
    venue="Theory of Cryptography Conference (TCC)",
    year=2021,
)
KARCHMER_2023 = Citation(
    key="karchmer2023theoretical",
    authors=("Ari Karchmer",),
    title=(
        "Theoretical Limits of Provable Security Against Model Extraction by Efficient "
        "Observational Defenses"
    ),
    venue="IEEE Conference on Secure and Trustworthy Machine Learning (SaTML)",
    year=2023,
)
LIU_2018 = Citation(
    key="liu2018fine",
    authors=("Kang Liu", "Brendan Dolan-Gavitt", "Siddharth Garg"),
    title="Fine-Pruning: Defending Against Backdooring Attacks on Deep Neural Networks",
    venue="Research in Attacks, Intrusions, and Defenses (RAID)",
    year=2018,
    arxiv="1805.12185",
)
YAO_2023 = Citation(
    key="yao2023removalnet",
    authors=("Hongwei Yao", "Zheng Li", "Kunzhe Huang", "Jian Lou", "Zhan Qin", "Kui Ren"),
    title="RemovalNet: DNN Fingerprint Removal Attacks",
    venue="IEEE Transactions on Dependable and Secure Computing",
    year=2023,
    entry_type="article",
    arxiv="2308.12319",
)
