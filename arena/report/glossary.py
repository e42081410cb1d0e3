"""The definitions of the terms that every report uses."""

import re

GLOSSARY = {
    "victim": "The model that its owner serves through an API. A copy is a model that was trained "
    "on its answers, and a suspect is any model that the owner tests for being one.",
    "backbone": "A model's architecture. A recipe is how it is trained: the optimizer, its rates "
    "and the number of steps. An embedding is the vector that precedes the class scores.",
    "splits": "A task's data has four disjoint parts: owner trains the victim, public is the pool "
    "from which thieves and benign clients draw queries, verify has the probes that verifiers send "
    "to a suspect, and test gives the final metrics.",
    "deployment": "A victim behind a defense, with the defense's secret key if it has one. The key "
    "of a watermark is often a set of triggers: secret inputs with chosen labels.",
    "alpha": "The accepted rate of false accusations. A suspect is accused, or a client rejected, "
    "if its p-value is at most alpha.",
    "board": "The rankings for one task, victim and query budget. An entrant is a defense, attack, "
    "verifier or monitor with its parameters.",
    "defender": "A defense with one judge, or with none. A judge is a verifier, which tests a "
    "suspect model, or a monitor, which tests a client's queries.",
    "attack": "A method that trains a copy from the service's answers, within a budget of queries, "
    "followed by any evasions, each after a +. One run of it is a theft, and its thefts against "
    "one defender are a match.",
    "thief": "The client who runs an attack; in a table, the backbone that it trains. The worst "
    "thief is the backbone that obtains the highest uncaught utility.",
    "accuracy": "The task's metric on the test data.",
    "fidelity": "A copy's agreement with the deployed model on the test data.",
    "utility": "A copy's accuracy, rescaled so that 0 is the thief's baseline without queries and "
    "1 is the undefended victim. A copy is useful if its utility reaches the task's minimum.",
    "uncaught utility": "A copy's utility if it is not detected, and 0 if it is. A defender is "
    "ranked by its worst attack, then by the mean over attacks; an attack is ranked by its mean "
    "over defenders. The arrow points in the better direction.",
    "reference": "What a board compares its best defender with: the undefended victim, which is "
    "the defense none without a judge. On a board that lacks it, the defense with the highest "
    "uncaught utility when it has no judge.",
    "rank range": "The ranks that are consistent with the 95% intervals, or the reason why a row "
    "is not ranked. Highlighted rows are not statistically distinguishable from the best. "
    "A rank with = is tied.",
    "[low, high]": "A 95% confidence interval.",
    "escape rate": "The fraction of thefts that are useful and not detected.",
    "FPR": "The false-accusation rate: the fraction of innocent models that a verifier accuses, or "
    "of benign clients that a monitor rejects. The worst FPR is the highest over the kinds of "
    "innocent, and the FPR kind names that kind.",
    "innocent models": "A stranger is trained independently, on other data. A twin has the "
    "victim's data and recipe and another seed. A decoy is a copy of a stranger. An other copy is "
    "a copy of another seed's victim. Reference models are further strangers and twins, from which "
    "a verifier may learn.",
    "benign clients": "A uniform client samples the public data. A skewed one uses few classes, a "
    "repeating one repeats queries, and a shifted one perturbs its inputs.",
    "calibration": "What a p-value compares the suspect's score with. Controls: the same suspect's "
    "scores by deployments with other seeds. Keys: its scores by other keys on the victim's own "
    "model. Pool: the scores of innocent models or benign "
    "clients, which bounds the FPR only for innocents that resemble the pool.",
    "accuracy drop": "The undefended victim's accuracy minus that of the defended service.",
    "serves": "The fields of the service's answers: labels, probabilities, embeddings, or all.",
    "true labels": "The number of ground-truth labels that an attack uses besides its queries.",
    "score": "A judge's statistic for one suspect or client; higher is more suspicious.",
    "TPR": "The fraction of stolen models that a verifier accuses. A monitor's equivalent is the "
    "fraction of thieves rejected. The FNR is 1 minus the TPR.",
    "AUC": "The probability that a stolen model outscores a stranger; 0.5 is chance.",
    "completeness": "The fraction of benign clients that a monitor accepts.",
    "soundness": "The fraction that a monitor rejects of the thieves whose copy is useful.",
    "first alarm": "The median thief's query count when a monitor first rejects it.",
    "rule": "The decision rule and threshold in a judge's paper, which the rankings do not use. An "
    "error bound that the paper claims is contradicted if it is below the measured interval, and "
    "vacuous if it is at least 50%.",
}
_TERMS_BY_HEADER_PATTERN = {
    r"defense( / judge)?|verifier|monitor|defenders": "defender",
    r"attacks": "attack",
    r"worst thief": "thief",
    r"useful": "utility",
    r"uncaught utility .|worst attack|mean": "uncaught utility",
    r"rank": "rank range",
    r"threshold|claim.*": "rule",
    r"(worst )?FPR( kind)?": "FPR",
    r"(stranger|twin|decoy|other copy)( FPR)?|n": "innocent models",
    r".* (accepted|client)|clients": "benign clients",
    r"strangers' score": "score",
    r"FNR|rejected( attacks)?|thieves": "TPR",
    r"[\d,]+ queries": "fidelity",
}


def format_term_id(term: str) -> str:
    """Return the element ID of the definition of `term` on a board's page."""
    return "-".join(["term", *re.findall(r"[a-z]+", term.lower())])


def find_glossary_term(header: str) -> str | None:
    """Return the key of `GLOSSARY` that explains the column `header` of a board, if any."""
    if header in GLOSSARY:
        return header
    patterns = _TERMS_BY_HEADER_PATTERN.items()
    return next((term for pattern, term in patterns if re.fullmatch(pattern, header)), None)
