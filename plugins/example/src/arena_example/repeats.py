"""A monitor for every modality."""

from arena import Judge, Monitor, Transcript, Watch


class Repeats(Monitor):
    """The fraction of a client's queries that it had sent before."""

    name = "repeats"
    access = frozenset()

    def prepare(self, watch: Watch) -> Judge[Transcript]:
        encode_rows = watch.modality.rows
        return lambda transcript: 1 - len(set(encode_rows(transcript.inputs))) / len(transcript)
