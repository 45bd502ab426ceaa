"""The parts of torch that call torch.save and torch.load themselves."""

import copy
import io
import pickle
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformers

folder = Path(sys.argv[1])
folder.mkdir(exist_ok=True)
values = torch.arange(6.0).reshape(2, 3)
layer = torch.nn.Linear(3, 2)

assert torch.equal(pickle.loads(pickle.dumps(values.T)), values.T)
assert torch.equal(pickle.loads(pickle.dumps(layer))(values), layer(values))
assert torch.equal(copy.deepcopy(layer)(values), layer(values))

dist.init_process_group("gloo", f"file://{folder}/store", rank=0, world_size=1)
dist.all_gather_object(gathered := [None], {"values": values})
assert torch.equal(gathered[0]["values"], values)
dcp.save({"values": values, "step": 3, "name": "a"}, checkpoint_id=folder / "dcp")
dcp.load(state := {"values": values * 0, "step": 0, "name": ""}, checkpoint_id=folder / "dcp")
assert (state["values"].tolist(), state["step"], state["name"]) == (values.tolist(), 3, "a")
dist.destroy_process_group()

torch.export.save(torch.export.export(layer, (values,)), buffer := io.BytesIO())
buffer.seek(0)
assert torch.equal(torch.export.load(buffer).module()(values), layer(values))

sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "vocab_size": 9}
config = transformers.BertConfig(num_attention_heads=2, **sizes)
config.save_pretrained(folder / "bert")
torch.manual_seed(0)
torch.save(transformers.BertForMaskedLM(config).state_dict(), folder / "bert/pytorch_model.bin")
