"""Synthetic hospitals with a known truth, each with one complication that must not move the answer.

    python -m benchmarks.validity [--seed N] [--only TEXT]            each hospital once, as FHIR
    python -m benchmarks.validity --rates [--seed N] [--scale X]      monitoring's false alarms and delays

`hospitals` draws the patients, and `export` writes them as FHIR, in a dialect that the seed chooses. `verdicts` and
`drift` list the hospitals, with what the product must say of each. The truth is that of the very patients who were
drawn, had nothing been hidden or added. A figure is right if its 95% interval holds the truth, so now and then one is
wrong by chance: try another seed before you look for a fault.
"""
