-- The acute-leukaemia cohort from NDJSON in one DuckDB query. Each file is scanned once, with declared types,
-- for only the fields that the rules read. It knows the forms that the generated data has and no others:
-- files named by type, relative references, one level of partOf, one copy of each resource.
WITH
patients AS MATERIALIZED (
    SELECT 'Patient/' || id AS reference, birthDate AS born,
           coalesce(list_filter(link, lambda l: l.type = 'replaced-by')[1].other.reference, 'Patient/' || id) AS person
    FROM read_json($folder || '/Patient*', format = 'newline_delimited', columns = {
        id: 'VARCHAR', birthDate: 'DATE', link: 'STRUCT(type VARCHAR, other STRUCT(reference VARCHAR))[]'})
),
encounters AS MATERIALIZED (
    SELECT 'Encounter/' || id AS reference, coalesce(partOf.reference, 'Encounter/' || id) AS stay,
           class.code AS class, period.start AS start
    FROM read_json($folder || '/Encounter*', format = 'newline_delimited', columns = {
        id: 'VARCHAR', class: 'STRUCT(code VARCHAR)', period: 'STRUCT(start VARCHAR)',
        partOf: 'STRUCT(reference VARCHAR)'})
),
labels(prefix, label) AS (
    VALUES ('C92.4', 'APL'), ('C92.0', 'AML'), ('C91.0', 'ALL'), ('C92.1', 'CML'), ('D46.9', 'MDS'),
           ('C83.1', 'MCL'), ('D61.9', 'AA')
),
records AS MATERIALIZED (
    SELECT person, label, c.onsetDateTime AS onset, s.reference AS stay, s.class,
           s.start::TIMESTAMPTZ AS admitted_at, s.start[:10]::DATE AS admitted_on
    FROM read_json($folder || '/Condition*', format = 'newline_delimited', columns = {
        code: 'STRUCT(coding STRUCT(code VARCHAR)[])', verificationStatus: 'STRUCT(coding STRUCT(code VARCHAR)[])',
        subject: 'STRUCT(reference VARCHAR)', encounter: 'STRUCT(reference VARCHAR)', onsetDateTime: 'DATE'}) c
    JOIN labels ON c.code.coding[1].code[:5] = prefix
    JOIN patients p ON p.reference = c.subject.reference
    JOIN encounters e ON e.reference = c.encounter.reference
    JOIN encounters s ON s.reference = e.stay
    WHERE c.verificationStatus.coding[1].code = 'confirmed'
),
index_stays AS (
    SELECT person, stay, admitted_at, admitted_on FROM records WHERE class = 'IMP'
    QUALIFY row_number() OVER (PARTITION BY person ORDER BY admitted_at) = 1
),
admissions AS MATERIALIZED (
    SELECT i.person, i.stay, i.admitted_at, min(label) FILTER (r.stay = i.stay) AS diagnosis
    FROM index_stays i JOIN records r USING (person) JOIN patients p ON p.reference = i.person
    WHERE i.admitted_on >= DATE '2015-01-01' AND p.born + INTERVAL 18 YEAR <= i.admitted_on
    GROUP BY i.person, i.stay, i.admitted_at, i.admitted_on
    HAVING min(r.admitted_on) >= i.admitted_on - 15 AND abs(min(onset) - i.admitted_on) <= $onset_days
       AND count(DISTINCT label) FILTER (r.stay = i.stay) = 1
),
assays(loinc, unit, analyte, factor, low, high) AS (
    VALUES ('6690-2', '/nL', 'WBC_G_L', 1, 0, 1500), ('6690-2', '10*9/L', 'WBC_G_L', 1, 0, 1500),
           ('777-3', '/nL', 'Platelets_G_L', 1, 0, 5000), ('777-3', '/uL', 'Platelets_G_L', 0.001, 0, 5000),
           ('731-0', '/nL', 'Lymphocytes_G_L', 1, 0, 1500),
           ('742-7', '/nL', 'Monocytes_G_L', 1, 0, 1000), ('26484-6', '/nL', 'Monocytes_G_L', 1, 0, 1000),
           ('787-2', 'fL', 'MCV_fL', 1, 40, 160),
           ('786-4', 'g/dL', 'MCHC_g_L', 10, 200, 500), ('59467-1', 'mmol/L', 'MCHC_g_L', 16.11, 200, 500),
           ('5894-1', '%', 'PT_percent', 1, 3, 200),
           ('3255-7', 'mg/dL', 'Fibrinogen_g_L', 0.01, 0, 20), ('3255-7', 'g/L', 'Fibrinogen_g_L', 1, 0, 20),
           ('2532-0', 'U/L', 'LDH_UI_L', 1, 10, 100000), ('14804-9', 'ukat/L', 'LDH_UI_L', 60, 10, 100000)
)
SELECT person[9:] AS patient_id, stay[11:] AS encounter_id, diagnosis, analyte,
       arg_min(o.valueQuantity.value * factor, o.effectiveDateTime::TIMESTAMPTZ) AS value
FROM read_json($folder || '/Observation*', format = 'newline_delimited', columns = {
    status: 'VARCHAR', code: 'STRUCT(coding STRUCT(code VARCHAR)[])', subject: 'STRUCT(reference VARCHAR)',
    effectiveDateTime: 'VARCHAR', valueQuantity: 'STRUCT(value DOUBLE, code VARCHAR)'}) o
JOIN admissions ON person = o.subject.reference
JOIN assays ON loinc = o.code.coding[1].code AND unit = o.valueQuantity.code
WHERE o.status NOT IN ('entered-in-error', 'cancelled', 'registered')
  AND o.valueQuantity.value * factor BETWEEN low AND high
  AND o.effectiveDateTime::TIMESTAMPTZ BETWEEN admitted_at AND admitted_at + INTERVAL 72 HOUR
GROUP BY person, stay, diagnosis, analyte
QUALIFY count(*) OVER (PARTITION BY person) = 9
