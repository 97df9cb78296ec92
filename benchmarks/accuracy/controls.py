"""Calls that tell a voice from its line: one talker on two lines, and two talkers on one."""

from collections.abc import Sequence

import numpy as np

from benchmarks.accuracy.outcomes import enrol, play, share
from earwitness import Verifier
from earwitness.arrays import F32
from earwitness.dsp.columns import RATE_HZ, WIDE_RATE_HZ
from earwitness.inputs.selection import Audio
from earwitness.lab.corpus import Recording
from earwitness.lab.parallel import seeded
from earwitness.lab.simulation.lines import simulate

SECOND = WIDE_RATE_HZ


def controls(verifier: Verifier, recordings: Sequence[Recording], noises: list[F32], every: int) -> dict[str, str]:
    turns, same_line, utterances = {"the owner's other recording": [], "another line": []}, [], []
    for recording in recordings[::every]:
        rng = seeded("controls", recording.key)
        own = [each for each in recordings if each.speaker == recording.speaker and each != recording]
        others = [each for each in recordings if each.speaker != recording.speaker and each.sex == recording.sex]
        if not own or not others:
            continue

        def through(kind: str, audio: F32, turn: int = 0, key: str = recording.key) -> tuple[F32, int]:
            return simulate(audio / audio.std() / 20, kind, seeded("control line", key, turn), noises)

        audio, other = recording.audio(70), own[rng.integers(len(own))].audio(30)[: 30 * SECOND]
        impostors = [others[at].audio(40)[: 40 * SECOND] for at in rng.permutation(len(others))[:2]]
        phone, room = f"{recording.key} phone", f"{recording.key} room"
        if len(audio) < 50 * SECOND or not all(
            enrol(verifier, name, Audio(*through(kind, audio[-30 * SECOND :]), name))
            for name, kind in ((phone, "handset"), (room, "microphone"))
        ):
            continue
        opening = audio[: 20 * SECOND] / audio[: 20 * SECOND].std()
        spliced = through("handset", np.concatenate([opening, other / other.std()]), 1)
        moved = np.concatenate(
            [through("handset", opening, 1)[0], through("handset", audio[20 * SECOND : 40 * SECOND], 2)[0]]
        )
        turns["the owner's other recording"].append(bool(play(verifier, *spliced, phone).changes()))
        turns["another line"].append(bool(play(verifier, moved, RATE_HZ, phone).changes()))
        same_line += [play(verifier, *through("handset", each), phone).ever("accepted") for each in impostors]
        for impostor in impostors:
            samples, rate = through("microphone", impostor[: 10 * SECOND])
            stream = verifier.open(rate, room, forget_after=3, per_utterance=True)
            for at in range(0, len(samples), 2 * rate):
                events = stream.feed(np.pad(samples[at : at + 2 * rate], (0, rate // 2))) + stream.skip(4 * rate)
                utterances.append(any(getattr(event, "state", None) == "accepted" for event in events))
    return {
        **{f"A change reported on a splice to {title}": share(flags) for title, flags in turns.items()},
        "Impostors in the enrolment's own room and line, ever accepted": share(same_line),
        "Impostors' 2 s utterances at the enrolment's own microphone, accepted": share(utterances),
    }
