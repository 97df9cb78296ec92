"""What users bring: audio files, microphones, spans, lists and sheets."""
