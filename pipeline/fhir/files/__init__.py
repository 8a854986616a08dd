"""FHIR in files, which are parsed once and then queried.

1. `shards` divides the files. A large one is a shard by itself, and small ones are grouped.
2. `parsing` turns each shard into rows of elements. DuckDB reads a large file of plain NDJSON directly. Every other
   file is first checked and converted in Python (`members`, `formats`, `bundles`), and so is a large file that DuckDB
   refuses, or that holds Bundles, contained results, a very long line, or a needed type that its start does not show.
   Only DuckDB accepts a trailing comma, which changes no element, and NaN, which the rules refuse where it is needed.
3. The rows of the study's types and codes (`needs`) go into Parquet files. Of the other resources of those types only
   a hash of the id is kept, because one of them may be the later copy of a resource that is needed.
4. `selection` picks a request's rows out of those files, and chooses among copies. If a copy was not kept, its shard
   is parsed again.
5. `cache` keeps the Parquet files for the next run, without the patients who took no part in the study.
"""
