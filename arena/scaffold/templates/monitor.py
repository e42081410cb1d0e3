from arena import Judge, Monitor, Transcript, Watch, hookimpl


class Mine(Monitor):
    """The distance between a client's mean query and the mean benign query."""

    name = "mine"
    # To cite its paper in reports, set `citation` to an `arena.Citation`.

    def prepare(self, watch: Watch) -> Judge[Transcript]:
        get_features = watch.modality.features
        benign_mean = get_features(watch.benign.inputs).mean(0)

        def score_transcript(transcript: Transcript) -> float:
            return float((get_features(transcript.inputs).mean(0) - benign_mean).norm())

        return score_transcript


@hookimpl
def arena_monitors() -> list[type[Monitor]]:
    return [Mine]
