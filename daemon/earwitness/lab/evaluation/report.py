"""An evaluation as one HTML page."""

from collections.abc import Sequence

from markupsafe import Markup

from earwitness import published
from earwitness.lab.evaluation import charts
from earwitness.lab.evaluation.correlations import PERMUTATIONS
from earwitness.lab.evaluation.outcomes import BUILT_IN, FUSED, Material, alone, is_llr
from earwitness.lab.evaluation.resampling import RESAMPLES
from earwitness.lab.evaluation.results import Results
from earwitness.lab.pages import render_page
from earwitness.lab.scoring import PAPER_FUSION
from earwitness.pipeline.scoring import embedder

_PAPER_LABELS = {
    "pitch_euclidean": "Pitch, Euclidean",
    "pitch_divergence": "Pitch, divergence",
    "prosody": "Seven statistics, LDA",
    "hmm": "HMM, units won",
    PAPER_FUSION: "HMM less divergence",
    "ltfd_adapted": "ltfd, the paper's GMM-UBM",
}
_DISTANCE_LABELS = {"mfcc": "MFCC", "vpa": "VPA", "ltfd_f1_f3": "LTFD F1 to F3", "ltfd_f1_f4": "LTFD F1 to F4"} | {
    f"ltfd_f{formant}": f"LTFD F{formant}" for formant in range(1, 5)
}


def llr_labels(results: Results) -> dict[str, str]:
    """The columns that hold calibrated LLRs, beginning with the one that decides."""
    labels = {FUSED: embedder.NAME, BUILT_IN: "built-in, fused"} if results["embedding"] else {FUSED: "fused"}
    labels |= {alone(name): name for name in results["scorers"]}
    return {column: label for column, label in labels.items() if column in results["groups"]["all"]["scores"]}


def _plots(material: Material, results: Results, labels: dict[str, str]) -> dict[str, Markup]:
    outcomes = material.outcomes

    def labelled(columns: Sequence[str]) -> dict[str, str]:
        return {column: labels[column] for column in columns if column in outcomes.columns}

    plots = {"curves": charts.roc_and_det(outcomes, llr_labels(results)), "tippett": charts.tippett(outcomes)}
    if "prosody" in results["scorers"]:
        plots["pitch"] = charts.rocs_by_sex(outcomes, labelled(["pitch_euclidean", "pitch_divergence", "prosody"]))
        plots["ranking"] = charts.ranking(results["statistics"])
        plots["lda"] = charts.lda_scatter(material)
    if PAPER_FUSION in outcomes.columns:
        plots["scatter"] = charts.hmm_against_pitch(outcomes)
        plots["fusion"] = charts.rocs_by_sex(outcomes, labelled(["hmm", "pitch_divergence", PAPER_FUSION]))
    if material.handsets:
        plots["handsets"] = charts.handsets(material.handsets, labelled(["pitch_divergence", "hmm", FUSED]))
    return plots


def render(source: str, material: Material, results: Results) -> bytes:
    """`source` names the corpus or the trial list."""
    labels = _PAPER_LABELS | llr_labels(results)
    return render_page(
        "evaluation.html",
        **results,
        source=source,
        llrs=llr_labels(results),
        raw_scores=[column for column in results["groups"]["all"]["scores"] if not is_llr(column)],
        labels=labels,
        distance_labels=_DISTANCE_LABELS,
        plots=_plots(material, results, labels),
        published=published,
        resamples=RESAMPLES,
        permutations=PERMUTATIONS,
    )
