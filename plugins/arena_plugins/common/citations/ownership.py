"""The papers of the watermarks and fingerprints."""

from arena import Citation
from arena_plugins.common.citations import venues

ADI_2018 = Citation(
    key="adi2018turning",
    authors=("Yossi Adi", "Carsten Baum", "Moustapha Cisse", "Benny Pinkas", "Joseph Keshet"),
    title=(
        "Turning Your Weakness Into a Strength: Watermarking Deep Neural Networks by Backdooring"
    ),
    venue=venues.USENIX_SECURITY,
    year=2018,
)
JIA_2021 = Citation(
    key="jia2021entangled",
    authors=(
        "Hengrui Jia",
        "Christopher A. Choquette-Choo",
        "Varun Chandrasekaran",
        "Nicolas Papernot",
    ),
    title="Entangled Watermarks as a Defense against Model Extraction",
    venue=venues.USENIX_SECURITY,
    year=2021,
)
SZYLLER_2021 = Citation(
    key="szyller2021dawn",
    authors=("Sebastian Szyller", "Buse Gul Atli", "Samuel Marchal", "N. Asokan"),
    title="DAWN: Dynamic Adversarial Watermarking of Neural Networks",
    venue=venues.ACM_MM,
    year=2021,
    arxiv="1906.00830",
    doi="10.1145/3474085.3475591",
)
KIM_2023 = Citation(
    key="kim2023margin",
    authors=("Byungjoo Kim", "Suyoung Lee", "Seanie Lee", "Sooel Son", "Sung Ju Hwang"),
    title="Margin-based Neural Network Watermarking",
    venue=venues.ICML,
    year=2023,
    url="https://proceedings.mlr.press/v202/kim23o.html",
)
LV_2024 = Citation(
    key="lv2024mea",
    authors=(
        "Peizhuo Lv",
        "Hualong Ma",
        "Kai Chen",
        "Jiachen Zhou",
        "Shengzhi Zhang",
        "Ruigang Liang",
        "Shenchen Zhu",
        "Pan Li",
        "Yingjun Zhang",
    ),
    title="MEA-Defender: A Robust Watermark against Model Extraction Attack",
    venue=venues.IEEE_SP,
    year=2024,
    arxiv="2401.15239",
)
ZHAO_2021 = Citation(
    key="zhao2021watermarking",
    authors=("Xiangyu Zhao", "Hanzhou Wu", "Xinpeng Zhang"),
    title="Watermarking Graph Neural Networks by Random Graphs",
    venue="International Symposium on Digital Forensics and Security (ISDFS)",
    year=2021,
    arxiv="2011.00512",
)
XU_2023 = Citation(
    key="xu2023watermarking",
    authors=("Jing Xu", "Stefanos Koffas", "Oğuzhan Ersoy", "Stjepan Picek"),
    title="Watermarking Graph Neural Networks based on Backdoor Attacks",
    venue=venues.EURO_SP,
    year=2023,
    arxiv="2110.11024",
)
WANG_2023 = Citation(
    key="wang2023making",
    authors=("Haiming Wang", "Zhikun Zhang", "Min Chen", "Shibo He"),
    title="Making Watermark Survive Model Extraction Attacks in Graph Neural Networks",
    venue="IEEE International Conference on Communications (ICC)",
    year=2023,
)
ZHANG_2024 = Citation(
    key="zhang2024imperceptible",
    authors=("Linji Zhang", "Mingfu Xue", "Leo Yu Zhang", "Yushu Zhang", "Weiqiang Liu"),
    title="An Imperceptible and Owner-unique Watermarking Method for Graph Neural Networks",
    venue="ACM Turing Award Celebration Conference - China",
    year=2024,
)
PENG_2023 = Citation(
    key="peng2023copying",
    authors=(
        "Wenjun Peng",
        "Jingwei Yi",
        "Fangzhao Wu",
        "Shangxi Wu",
        "Bin Zhu",
        "Lingjuan Lyu",
        "Binxing Jiao",
        "Tong Xu",
        "Guangzhong Sun",
        "Xing Xie",
    ),
    title=(
        "Are You Copying My Model? Protecting the Copyright of Large Language Models for "
        "EaaS via Backdoor Watermark"
    ),
    venue=venues.ACL,
    year=2023,
    arxiv="2305.10036",
    doi="10.18653/v1/2023.acl-long.423",
)
SHETTY_2024 = Citation(
    key="shetty2024warden",
    authors=("Anudeex Shetty", "Yue Teng", "Ke He", "Qiongkai Xu"),
    title=(
        "WARDEN: Multi-Directional Backdoor Watermarks for Embedding-as-a-Service "
        "Copyright Protection"
    ),
    venue=venues.ACL,
    year=2024,
    arxiv="2403.01472",
)
SHETTY_2025 = Citation(
    key="shetty2025wet",
    authors=("Anudeex Shetty", "Qiongkai Xu", "Jey Han Lau"),
    title=(
        "WET: Overcoming Paraphrasing Vulnerabilities in Embeddings-as-a-Service with "
        "Linear Transformation Watermarks"
    ),
    venue=venues.ACL,
    year=2025,
    arxiv="2409.04459",
)
CAO_2021 = Citation(
    key="cao2021ipguard",
    authors=("Xiaoyu Cao", "Jinyuan Jia", "Neil Zhenqiang Gong"),
    title=(
        "IPGuard: Protecting Intellectual Property of Deep Neural Networks via "
        "Fingerprinting the Classification Boundary"
    ),
    venue=venues.ASIA_CCS,
    year=2021,
)
LUKAS_2021 = Citation(
    key="lukas2021deep",
    authors=("Nils Lukas", "Yuxuan Zhang", "Florian Kerschbaum"),
    title="Deep Neural Network Fingerprinting by Conferrable Adversarial Examples",
    venue=venues.ICLR,
    year=2021,
    arxiv="1912.00888",
)
MAINI_2021 = Citation(
    key="maini2021dataset",
    authors=("Pratyush Maini", "Mohammad Yaghini", "Nicolas Papernot"),
    title="Dataset Inference: Ownership Resolution in Machine Learning",
    venue=venues.ICLR,
    year=2021,
    arxiv="2104.10706",
)
CHEN_2022 = Citation(
    key="chen2022copy",
    authors=(
        "Jialuo Chen",
        "Jingyi Wang",
        "Tinglan Peng",
        "Youcheng Sun",
        "Peng Cheng",
        "Shouling Ji",
        "Xingjun Ma",
        "Bo Li",
        "Dawn Song",
    ),
    title="Copy, Right? A Testing Framework for Copyright Protection of Deep Learning Models",
    venue=venues.IEEE_SP,
    year=2022,
    arxiv="2112.05588",
)
GUAN_2022 = Citation(
    key="guan2022stealing",
    authors=("Jiyang Guan", "Jian Liang", "Ran He"),
    title="Are You Stealing My Model? Sample Correlation for Fingerprinting Deep Neural Networks",
    venue=venues.NEURIPS,
    year=2022,
)
PENG_2022 = Citation(
    key="peng2022fingerprinting",
    authors=(
        "Zirui Peng",
        "Shaofeng Li",
        "Guoxing Chen",
        "Cheng Zhang",
        "Haojin Zhu",
        "Minhui Xue",
    ),
    title="Fingerprinting Deep Neural Networks Globally via Universal Adversarial Perturbations",
    venue=venues.CVPR,
    year=2022,
)
HE_2024 = Citation(
    key="he2024towards",
    authors=(
        "Chaoxiang He",
        "Xiaofan Bai",
        "Xiaojing Ma",
        "Bin B. Zhu",
        "Pingyi Hu",
        "Jiayun Fu",
        "Hai Jin",
        "Dongmei Zhang",
    ),
    title="Towards Stricter Black-box Integrity Verification of Deep Neural Network Models",
    venue=venues.ACM_MM,
    year=2024,
    doi="10.1145/3664647.3681691",
)
GODINOT_2025 = Citation(
    key="godinot2025queries",
    authors=(
        "Augustin Godinot",
        "Le Merrer, Erwan",
        "Camilla Penzo",
        "François Taïani",
        "Gilles Trédan",
    ),
    title="Queries, Representation & Detection: The Next 100 Model Fingerprinting Schemes",
    venue=venues.AAAI,
    year=2025,
    arxiv="2412.13021",
)
SHEN_2026 = Citation(
    key="shen2026credit",
    authors=("Bolin Shen", "Zhan Cheng", "Neil Zhenqiang Gong", "Fan Yao", "Yushun Dong"),
    title=(
        "CREDIT: Certified Ownership Verification of Deep Neural Networks Against Model "
        "Extraction Attacks"
    ),
    venue=venues.ICML,
    year=2026,
    arxiv="2602.20419",
)
