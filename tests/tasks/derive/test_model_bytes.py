import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from fleetprof.schemas.models import LAYER_BYTES, MODEL_BYTES
from fleetprof.tasks.derive.model_bytes import model_tables
from fleetprof.tasks.identity.reports import tensor_digest
from fleetprof.tasks.readers.contract import Shard
from fleetprof.tasks.readers.tensors import checkpoint_tensor, tensor_table
from support.checkpoints import decoder_shapes

WHOLE = Shard()


def tensors_of(shapes, dtype="float16"):
    sizes = {name: np.zeros(shape, dtype).nbytes for name, shape in shapes.items()}
    return tensor_table([checkpoint_tensor(name, dtype, shape, sizes[name]) for name, shape in shapes.items()])


def roll(tensors, shard=WHOLE):
    tables = model_tables("toy", tensor_digest(tensors, shard), tensors, shard)
    return tables["model_bytes"].to_pylist()[0], tables["layer_bytes"].to_pylist()


@given(st.permutations(range(14)), st.integers(0, 14))
def test_order_and_files_change_nothing(order, split):
    tensors = tensors_of(decoder_shapes())
    shuffled = tensors.take(order)
    joined = pa.concat_tables([shuffled[:split], shuffled[split:]])
    assert roll(joined, Shard(file_index=1, file_count=2, tensor_parallel_size=1)) == roll(tensors)


@given(st.sets(st.sampled_from(sorted(decoder_shapes(range(4)))), min_size=1))
def test_the_parts_add_up(names):
    tensors = tensors_of({name: decoder_shapes(range(4))[name] for name in names})
    model, layers = roll(tensors)
    parts = [model[f"{part}_bytes"] or 0 for part in ("block", "embedding", "output", "other")]
    assert sum(parts) == model["total_bytes"] == sum(tensors["size_bytes"].to_pylist())
    assert parts[0] == sum(row[f"{part}_bytes"] for row in layers for part in ("attention", "mlp", "norm", "other"))


def test_dtype_sharding_and_shapes_make_different_variants():
    tensors = tensors_of(decoder_shapes())
    models = [
        roll(tensors)[0],
        roll(tensors_of(decoder_shapes(), "int8"))[0],
        roll(tensors, Shard(tensor_parallel_size=4))[0],
        roll(tensors_of(decoder_shapes(range(3))))[0],
    ]
    assert len({model["variant"] for model in models}) == 4
    assert [model["variant"][:-9] for model in models] == ["float16", "int8", "float16-tp4", "float16"]
    assert [model["is_shard"] for model in models] == [False, False, True, False]


def test_towers_are_not_merged():
    model, layers = roll(tensors_of(decoder_shapes(range(2), "encoder") | decoder_shapes(range(3), "decoder")))
    assert (model["layer_count"], model["tower_count"], model["is_complete"]) == (5, 2, True)
    assert {row["total_bytes"] for row in layers} == {800}


def test_a_gap_in_the_layers_is_incomplete_but_one_in_a_projector_is_not():
    model, _ = roll(tensors_of(decoder_shapes([0, 3])))
    assert (model["is_complete"], model["output_bytes"]) == (False, None)
    assert "lacks 2 layers" in model["missing"]
    projector = {"projector.layers.0.weight": (2, 2), "projector.layers.2.weight": (2, 2)}
    assert roll(tensors_of(decoder_shapes() | projector))[0]["is_complete"]


def test_an_adapter_is_not_a_model():
    model, _ = roll(tensors_of({"base_model.layers.0.self_attn.q_proj.lora_A.weight": (2, 8)}))
    assert "no input embedding" in model["missing"]


def test_a_layer_that_may_go_on_in_a_missing_file_is_in_doubt():
    shapes = decoder_shapes(range(3))
    del shapes["model.layers.2.mlp.up_proj.weight"]
    model, layers = roll(tensors_of(shapes), Shard(missing="file 2 of 2 is absent"))
    assert model["missing"] == "file 2 of 2 is absent"
    assert [row["is_complete"] for row in layers] == [True, True, None]


def test_a_lost_size_is_null_not_zero():
    names = {"blk.0.attn_q.weight": 8, "blk.0.ffn_up.weight": None}
    model, (layer,) = roll(tensor_table([checkpoint_tensor(name, None, None, size) for name, size in names.items()]))
    assert (layer["attention_bytes"], layer["mlp_bytes"], layer["norm_bytes"]) == (8, None, 0)
    assert (layer["is_complete"], model["is_complete"]) == (False, False)


def test_no_tensors_give_no_rows():
    none = tensor_table([])
    tables = model_tables("toy", tensor_digest(none, WHOLE), none, WHOLE)
    assert tables == {"layer_bytes": LAYER_BYTES.empty(), "model_bytes": MODEL_BYTES.empty()}
