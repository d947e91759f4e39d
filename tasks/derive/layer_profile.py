"""Each layer's GPU time beside its weights."""

import pyarrow as pa

from ...schemas.inference import INFERENCE_PASSES, MODULE_TIMES
from ...schemas.models import MODEL_TENSORS
from ...schemas.work import LAYER_PROFILE
from ..sql import sql
from .derivation import Derivation

# The weights come from the report that gave the times, so other variants of the model cannot multiply the rows.
_LAYERS = """
WITH weights AS (
    SELECT run_id, report_id, tower, layer_index, bool_or(is_expert) AS has_experts,
        CASE WHEN count(size_bytes) = count(*) THEN sum(size_bytes) END AS weight_bytes
    FROM model_tensors WHERE layer_index IS NOT NULL GROUP BY ALL
), engine_steps AS (
    SELECT run_id, report_id, model, phase, step_index, tower, layer_index, sum(self_ns) AS gpu_ns,
        sum(self_ns) FILTER (component = 'attention') AS attention_ns,
        sum(self_ns) FILTER (component = 'mlp') AS mlp_ns,
        sum(self_ns) FILTER (component = 'norm') AS norm_ns
    FROM module_times GROUP BY ALL
), untimed AS (
    -- llm-lab times whole passes only.
    SELECT DISTINCT run_id, report_id, model, phase, tower, layer_index
    FROM inference_passes JOIN weights USING (run_id, report_id) WHERE phase IS NOT NULL
), layers AS (
    FROM engine_steps UNION ALL BY NAME FROM untimed
), means AS (
    SELECT layers.run_id, sole(model::VARCHAR) AS model, phase, layers.tower, layers.layer_index,
        round(stable_sum(COLUMNS('_ns$')) / count(gpu_ns))::BIGINT,
        max(weight_bytes)::BIGINT AS weight_bytes, bool_or(has_experts) AS has_experts
    FROM layers LEFT JOIN weights ON (layers.run_id, layers.report_id, layers.layer_index)
        = (weights.run_id, weights.report_id, weights.layer_index) AND layers.tower IS NOT DISTINCT FROM weights.tower
    GROUP BY layers.run_id, phase, layers.tower, layers.layer_index
)
SELECT * EXCLUDE (has_experts), CASE WHEN NOT has_experts THEN ratio(weight_bytes, gpu_ns) END AS weight_bandwidth_gbps
FROM means ORDER BY run_id, phase, tower, layer_index
"""
_INPUTS = (MODULE_TIMES.name, INFERENCE_PASSES.name, MODEL_TENSORS.name)


def layer_profile(*inputs: pa.Table) -> pa.Table:
    return sql(_LAYERS, **dict(zip(_INPUTS, inputs, strict=True)))


DERIVATION = Derivation("layer_profile", "run", _INPUTS, (LAYER_PROFILE,), layer_profile)
