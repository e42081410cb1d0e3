"""The papers of the architectures and of general machine learning techniques."""

from arena import Citation
from arena_plugins.common.citations import venues

SIMONYAN_2015 = Citation(
    key="simonyan2015very",
    authors=("Karen Simonyan", "Andrew Zisserman"),
    title="Very Deep Convolutional Networks for Large-Scale Image Recognition",
    venue=venues.ICLR,
    year=2015,
    arxiv="1409.1556",
)
SZEGEDY_2015 = Citation(
    key="szegedy2015going",
    authors=(
        "Christian Szegedy",
        "Wei Liu",
        "Yangqing Jia",
        "Pierre Sermanet",
        "Scott Reed",
        "Dragomir Anguelov",
        "Dumitru Erhan",
        "Vincent Vanhoucke",
        "Andrew Rabinovich",
    ),
    title="Going Deeper with Convolutions",
    venue=venues.CVPR,
    year=2015,
    arxiv="1409.4842",
)
HE_2016 = Citation(
    key="he2016deep",
    authors=("Kaiming He", "Xiangyu Zhang", "Shaoqing Ren", "Jian Sun"),
    title="Deep Residual Learning for Image Recognition",
    venue=venues.CVPR,
    year=2016,
    arxiv="1512.03385",
)
HUANG_2017 = Citation(
    key="huang2017densely",
    authors=("Gao Huang", "Zhuang Liu", "Laurens van der Maaten", "Kilian Q. Weinberger"),
    title="Densely Connected Convolutional Networks",
    venue=venues.CVPR,
    year=2017,
    arxiv="1608.06993",
)
KIPF_2017 = Citation(
    key="kipf2017semi",
    authors=("Thomas N. Kipf", "Max Welling"),
    title="Semi-Supervised Classification with Graph Convolutional Networks",
    venue=venues.ICLR,
    year=2017,
    arxiv="1609.02907",
)
HAMILTON_2017 = Citation(
    key="hamilton2017inductive",
    authors=("William L. Hamilton", "Rex Ying", "Jure Leskovec"),
    title="Inductive Representation Learning on Large Graphs",
    venue=venues.NEURIPS,
    year=2017,
    arxiv="1706.02216",
)
VELICKOVIC_2018 = Citation(
    key="velickovic2018graph",
    authors=(
        "Petar Veličković",
        "Guillem Cucurull",
        "Arantxa Casanova",
        "Adriana Romero",
        "Pietro Liò",
        "Yoshua Bengio",
    ),
    title="Graph Attention Networks",
    venue=venues.ICLR,
    year=2018,
    arxiv="1710.10903",
)
ZHU_2021 = Citation(
    key="zhu2021simple",
    authors=("Hao Zhu", "Piotr Koniusz"),
    title="Simple Spectral Graph Convolution",
    venue=venues.ICLR,
    year=2021,
)
MIKOLOV_2013 = Citation(
    key="mikolov2013efficient",
    authors=("Tomas Mikolov", "Kai Chen", "Greg Corrado", "Jeffrey Dean"),
    title="Efficient Estimation of Word Representations in Vector Space",
    year=2013,
    entry_type="misc",
    arxiv="1301.3781",
)
JOULIN_2017 = Citation(
    key="joulin2017bag",
    authors=("Armand Joulin", "Edouard Grave", "Piotr Bojanowski", "Tomas Mikolov"),
    title="Bag of Tricks for Efficient Text Classification",
    venue=(
        "Conference of the European Chapter of the Association for Computational Linguistics (EACL)"
    ),
    year=2017,
    arxiv="1607.01759",
)
HINTON_2015 = Citation(
    key="hinton2015distilling",
    authors=("Geoffrey Hinton", "Oriol Vinyals", "Jeff Dean"),
    title="Distilling the Knowledge in a Neural Network",
    year=2015,
    entry_type="misc",
    arxiv="1503.02531",
)
ROMERO_2015 = Citation(
    key="romero2015fitnets",
    authors=(
        "Adriana Romero",
        "Nicolas Ballas",
        "Samira Ebrahimi Kahou",
        "Antoine Chassang",
        "Carlo Gatta",
        "Yoshua Bengio",
    ),
    title="FitNets: Hints for Thin Deep Nets",
    venue=venues.ICLR,
    year=2015,
    arxiv="1412.6550",
)
HAN_2015 = Citation(
    key="han2015learning",
    authors=("Song Han", "Jeff Pool", "John Tran", "William J. Dally"),
    title="Learning both Weights and Connections for Efficient Neural Networks",
    venue=venues.NEURIPS,
    year=2015,
)
KRISHNAMOORTHI_2018 = Citation(
    key="krishnamoorthi2018quantizing",
    authors=("Raghuraman Krishnamoorthi",),
    title="Quantizing Deep Convolutional Networks for Efficient Inference: A Whitepaper",
    year=2018,
    entry_type="misc",
    arxiv="1806.08342",
)
MADRY_2018 = Citation(
    key="madry2018towards",
    authors=(
        "Aleksander Madry",
        "Aleksandar Makelov",
        "Ludwig Schmidt",
        "Dimitris Tsipras",
        "Adrian Vladu",
    ),
    title="Towards Deep Learning Models Resistant to Adversarial Attacks",
    venue=venues.ICLR,
    year=2018,
    arxiv="1706.06083",
)
KORNBLITH_2019 = Citation(
    key="kornblith2019similarity",
    authors=("Simon Kornblith", "Mohammad Norouzi", "Honglak Lee", "Geoffrey Hinton"),
    title="Similarity of Neural Network Representations Revisited",
    venue=venues.ICML,
    year=2019,
)
SOHN_2020 = Citation(
    key="sohn2020fixmatch",
    authors=(
        "Kihyuk Sohn",
        "David Berthelot",
        "Chun-Liang Li",
        "Zizhao Zhang",
        "Nicholas Carlini",
        "Ekin D. Cubuk",
        "Alex Kurakin",
        "Han Zhang",
        "Colin Raffel",
    ),
    title="FixMatch: Simplifying Semi-Supervised Learning with Consistency and Confidence",
    venue=venues.NEURIPS,
    year=2020,
    arxiv="2001.07685",
)
JORDAN_2024 = Citation(
    key="jordan2024cifar",
    authors=("Keller Jordan",),
    title="94% on CIFAR-10 in 3.29 Seconds on a Single GPU",
    entry_type="misc",
    year=2024,
    arxiv="2404.00498",
)
