"""What the page knows of each model: its bytes by layer."""

from duckdb import DuckDBPyConnection as Database

from ..query.database import Row
from . import charts
from .rows import fetch, fetch_by

_MAX_LAYERS = 10_000
_MAX_MODELS = 200

_MODELS = f"""
SELECT *, model || '/' || variant AS key FROM model_bytes SEMI JOIN layer_bytes USING (model, variant)
QUALIFY sum(layer_count) OVER (ORDER BY total_bytes DESC, model, variant) <= {_MAX_LAYERS}
ORDER BY total_bytes DESC, model, variant LIMIT {_MAX_MODELS}
"""

_LAYERS = f"""
SELECT key, tower, layer_index, COLUMNS('^(attention|mlp|norm|other)_bytes$')
FROM layer_bytes JOIN (SELECT model, variant, key FROM ({_MODELS})) USING (model, variant) ORDER BY tower, layer_index
"""


def models_of(database: Database) -> dict[str, Row]:
    layers = fetch_by(database, "key", _LAYERS)
    return {row["key"]: row | {"charts": charts.layer_charts(layers[row["key"]])} for row in fetch(database, _MODELS)}
