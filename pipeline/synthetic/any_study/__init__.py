"""A synthetic hospital for any study with an outcome, drawn from the study's own definition.

    values     what each of the study's events can look like
    profiles   a table of patients who meet the criteria, with their inputs and their risk
    hospital   each patient's stays, events and outcome, laid out in time
    records    those histories as FHIR

The pipeline is never run. A profile says roughly what a patient's inputs will be, which is enough for a demo.
"""
