"""The papers of the datasets."""

from arena import Citation

ALPAYDIN_1998 = Citation(
    key="alpaydin1998optical",
    authors=("E. Alpaydin", "C. Kaynak"),
    title="Optical Recognition of Handwritten Digits",
    venue="UCI Machine Learning Repository",
    year=1998,
    entry_type="misc",
    doi="10.24432/C50P49",
)
KRIZHEVSKY_2009 = Citation(
    key="krizhevsky2009learning",
    authors=("Alex Krizhevsky",),
    title="Learning Multiple Layers of Features from Tiny Images",
    venue="University of Toronto",
    year=2009,
    entry_type="techreport",
)
XIAO_2017 = Citation(
    key="xiao2017fashion",
    authors=("Han Xiao", "Kashif Rasul", "Roland Vollgraf"),
    title="Fashion-MNIST: a Novel Image Dataset for Benchmarking Machine Learning Algorithms",
    year=2017,
    entry_type="misc",
    arxiv="1708.07747",
)
BORGWARDT_2005 = Citation(
    key="borgwardt2005protein",
    authors=(
        "Karsten M. Borgwardt",
        "Cheng Soon Ong",
        "Stefan Schönauer",
        "S. V. N. Vishwanathan",
        "Alex J. Smola",
        "Hans-Peter Kriegel",
    ),
    title="Protein Function Prediction via Graph Kernels",
    venue="Bioinformatics",
    year=2005,
    entry_type="article",
)
MORRIS_2020 = Citation(
    key="morris2020tudataset",
    authors=(
        "Christopher Morris",
        "Nils M. Kriege",
        "Franka Bause",
        "Kristian Kersting",
        "Petra Mutzel",
        "Marion Neumann",
    ),
    title="TUDataset: A Collection of Benchmark Datasets for Learning with Graphs",
    year=2020,
    entry_type="misc",
    arxiv="2007.08663",
)
CER_2017 = Citation(
    key="cer2017semeval",
    authors=("Daniel Cer", "Mona Diab", "Eneko Agirre", "Iñigo Lopez-Gazpio", "Lucia Specia"),
    title=(
        "SemEval-2017 Task 1: Semantic Textual Similarity Multilingual and Cross-lingual "
        "Focused Evaluation"
    ),
    venue="International Workshop on Semantic Evaluation (SemEval)",
    year=2017,
    arxiv="1708.00055",
)
CASANUEVA_2020 = Citation(
    key="casanueva2020efficient",
    authors=(
        "Iñigo Casanueva",
        "Tadas Temčinas",
        "Daniela Gerz",
        "Matthew Henderson",
        "Ivan Vulić",
    ),
    title="Efficient Intent Detection with Dual Sentence Encoders",
    venue="Workshop on Natural Language Processing for Conversational AI",
    year=2020,
    arxiv="2003.04807",
)
