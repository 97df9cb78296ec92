"""Speakers, their enrolment audio and their voiceprints."""
