"""The papers of the defenses that perturb answers, and of the monitors."""

from arena import Citation
from arena_plugins.common.citations import venues

NICOLAE_2018 = Citation(
    key="nicolae2018adversarial",
    authors=(
        "Maria-Irina Nicolae",
        "Mathieu Sinn",
        "Minh Ngoc Tran",
        "Beat Buesser",
        "Ambrish Rawat",
        "Martin Wistuba",
        "Valentina Zantedeschi",
        "Nathalie Baracaldo",
        "Bryant Chen",
        "Heiko Ludwig",
        "Ian M. Molloy",
        "Ben Edwards",
    ),
    title="Adversarial Robustness Toolbox v1.0.0",
    year=2018,
    entry_type="misc",
    arxiv="1807.01069",
)
LEE_2019 = Citation(
    key="lee2019defending",
    authors=("Taesung Lee", "Benjamin Edwards", "Ian Molloy", "Dong Su"),
    title="Defending Against Neural Network Model Stealing Attacks Using Deceptive Perturbations",
    venue="IEEE Security and Privacy Workshops (SPW)",
    year=2019,
    arxiv="1806.00054",
)
OREKONDY_2020 = Citation(
    key="orekondy2020prediction",
    authors=("Tribhuvanesh Orekondy", "Bernt Schiele", "Mario Fritz"),
    title="Prediction Poisoning: Towards Defenses Against DNN Model Stealing Attacks",
    venue=venues.ICLR,
    year=2020,
    arxiv="1906.10908",
)
KARIYAPPA_2020 = Citation(
    key="kariyappa2020defending",
    authors=("Sanjay Kariyappa", "Moinuddin K. Qureshi"),
    title="Defending Against Model Stealing Attacks with Adaptive Misinformation",
    venue=venues.CVPR,
    year=2020,
)
DUBINSKI_2023 = Citation(
    key="dubinski2023bucks",
    authors=(
        "Jan Dubiński",
        "Stanisław Pawlak",
        "Franziska Boenisch",
        "Tomasz Trzciński",
        "Adam Dziedzic",
    ),
    title="Bucks for Buckets (B4B): Active Defenses Against Stealing Encoders",
    venue=venues.NEURIPS,
    year=2023,
    arxiv="2310.08571",
)
TANG_2024 = Citation(
    key="tang2024modelguard",
    authors=(
        "Minxue Tang",
        "Anna Dai",
        "Louis DiValentin",
        "Aolin Ding",
        "Amin Hass",
        "Neil Zhenqiang Gong",
        "Yiran Chen",
        "Hai Li",
    ),
    title="ModelGuard: Information-Theoretic Defense Against Model Extraction Attacks",
    venue=venues.USENIX_SECURITY,
    year=2024,
)
KESARWANI_2018 = Citation(
    key="kesarwani2018model",
    authors=("Manish Kesarwani", "Bhaskar Mukhoty", "Vijay Arya", "Sameep Mehta"),
    title="Model Extraction Warning in MLaaS Paradigm",
    venue="Annual Computer Security Applications Conference (ACSAC)",
    year=2018,
)
JUUTI_2019 = Citation(
    key="juuti2019prada",
    authors=("Mika Juuti", "Sebastian Szyller", "Samuel Marchal", "N. Asokan"),
    title="PRADA: Protecting Against DNN Model Stealing Attacks",
    venue=venues.EURO_SP,
    year=2019,
)
PAL_2021 = Citation(
    key="pal2021stateful",
    authors=("Soham Pal", "Yash Gupta", "Aditya Kanade", "Shirish Shevade"),
    title="Stateful Detection of Model Extraction Attacks",
    year=2021,
    entry_type="misc",
    arxiv="2107.05166",
)
LI_2022 = Citation(
    key="li2022blacklight",
    authors=(
        "Huiying Li",
        "Shawn Shan",
        "Emily Wenger",
        "Jiayun Zhang",
        "Haitao Zheng",
        "Ben Y. Zhao",
    ),
    title="Blacklight: Scalable Defense for Neural Networks against Query-Based Black-Box Attacks",
    venue=venues.USENIX_SECURITY,
    year=2022,
    arxiv="2006.14042",
)
