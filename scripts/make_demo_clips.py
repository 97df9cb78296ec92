"""Synthesise the demo clips with Piper. Needs ffmpeg and `pip install piper-tts huggingface_hub`.

Piper draws random noise, so each run gives slightly different audio.
"""

import subprocess
from pathlib import Path

from huggingface_hub import hf_hub_download
from piper import PiperVoice

DEMO_DIR = Path(__file__).parents[1] / "daemon/earwitness/data/demo"
SENTENCE_PAUSE_S = 0.25

VOICES = {
    "ljspeech": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "john": "en/en_US/john/medium/en_US-john-medium.onnx",
    "cori": "en/en_GB/cori/high/en_GB-cori-high.onnx",
}

CLIPS = {
    "owner-enrol": (
        "ljspeech",
        "I am reading a few lines so that the system can learn my voice. "
        "On most mornings I walk to the harbour, buy a loaf of bread, and watch the fishing boats come home. "
        "The path goes through a small wood, over a wooden bridge, and past a row of yellow houses. "
        "In June the garden is full of roses, though the vegetables usually give me more pleasure. "
        "When the weather turns cold, I stay by the fire with a good book and a large cup of tea. "
        "My neighbour enjoys music, and she often plays the violin until the church clock strikes nine.",
    ),
    "owner-call": (
        "ljspeech",
        "Good afternoon, I am calling about my savings account. "
        "Could you tell me whether last week's payment has arrived? "
        "I would also like to order a new card, because the old one runs out at the end of the month. "
        "Please send it to my usual address, there is no hurry.",
    ),
    "intruder-call": (
        "cori",
        "Actually, there is one more thing before I go. "
        "I have just moved house, so please change the address you have for me. "
        "Then I want to transfer the whole balance to another bank. "
        "It has to be done today, and there is no need to call me back.",
    ),
    "stranger": (
        "john",
        "The first train leaves the valley shortly after six, and reaches the coast about two hours later. "
        "It stops at every village on the way, to pick up milk, letters, and children going to school. "
        "From the window you can see sheep on the hills and a ruined tower beside the lake. "
        "Visitors should bring a warm coat, since the wind can be sharp even in the middle of summer. "
        "There is a small museum near the station, with maps and photographs of the old railway. "
        "The last journey back begins at a quarter past eight.",
    ),
}


def load_voice(name: str) -> PiperVoice:
    model, config = (hf_hub_download("rhasspy/piper-voices", VOICES[name] + suffix) for suffix in ("", ".json"))
    return PiperVoice.load(model, config)


def write_clip(clip: str, voice_name: str, text: str) -> None:
    voice = load_voice(voice_name)
    rate = voice.config.sample_rate
    pause = bytes(2 * round(SENTENCE_PAUSE_S * rate))
    pcm = pause + b"".join(sentence.audio_int16_bytes + pause for sentence in voice.synthesize(text))
    # Piper's sentences peak at full scale, which a lossy codec would overshoot.
    options = f"-v error -y -f s16le -ar {rate} -i - -af volume=0.5 -ar 24000 -c:a libopus -b:a 48k"
    label = f"comment=Synthetic speech, made with the Piper voice {Path(VOICES[voice_name]).stem}"
    command = ["ffmpeg", *options.split(), "-metadata", label, str(DEMO_DIR / f"{clip}.opus")]
    subprocess.run(command, input=pcm, check=True)
    print(f"{clip}: {len(pcm) / 2 / rate:.1f} s")


if __name__ == "__main__":
    for clip, (voice_name, text) in CLIPS.items():
        write_clip(clip, voice_name, text)
