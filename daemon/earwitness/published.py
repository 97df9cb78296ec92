"""What the two papers report. Reports set it beside what was measured."""

# Carey, Parris, Lloyd-Thomas and Bennett (1996), section 3.
BEST_STATISTICS = (
    "pitch_mean",
    "pitch_variance",
    "pitch_skew",
    "delta_pitch_mean",
    "delta_pitch_variance",
    "energy_variance",
    "delta_energy_kurtosis",
)

# French, Foulkes, Harrison, Hughes, San Segundo and Stevens (2015), tables 1 and 2.
DISTANCE_CORRELATIONS = {
    ("ltfd_f1_f4", "mfcc"): 0.49,
    ("ltfd_f1_f3", "mfcc"): 0.54,
    ("ltfd_f1_f4", "vpa"): 0.12,
    ("mfcc", "vpa"): 0.17,
    ("ltfd_f1", "mfcc"): 0.265,
    ("ltfd_f2", "mfcc"): 0.298,
    ("ltfd_f3", "mfcc"): 0.439,
    ("ltfd_f4", "mfcc"): 0.130,
    ("ltfd_f1", "vpa"): 0.033,
    ("ltfd_f2", "vpa"): 0.073,
    ("ltfd_f3", "vpa"): 0.066,
    ("ltfd_f4", "vpa"): 0.130,
}

# Their table 4: false acceptance, and false rejection.
ERRORS = {"mfcc": (0.029, 0.0), "ltfd": (0.026, 0.06), "vpa_exact": (0.005, None), "vpa_close": (0.121, None)}
