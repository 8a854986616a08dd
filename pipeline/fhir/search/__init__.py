"""FHIR search as a source: complete or loudly failed, and after the first night only what changed.

From the top down:

    source     answers a study's requests
    reading    reads one request, audits it, and reads again until the audit finds nothing more
    audit      looks for what the searches should have found, in other ways
    proof      tries the searches on what the audit saw, and changes the strategy where they miss it
    plan       turns a request into searches that fit in a URL, and that the server takes
    refresh    tells from counts that a search is as it was last night
    complete   reads one search, and shows that nothing of it is missing
    server     sends single requests, and follows pages

Beside these stand their values and stores: `query`, `strategy`, `spellings`, `bundle` and `storage`.
"""
