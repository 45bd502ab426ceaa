"""Loads the pytorch_model.bin that other_users_of_torch_save.py wrote."""

import sys

import torch
import transformers

loaded = transformers.BertForMaskedLM.from_pretrained(sys.argv[1])
torch.manual_seed(0)
expected = transformers.BertForMaskedLM(loaded.config).state_dict()
torch.testing.assert_close(loaded.state_dict(), expected, rtol=0, atol=0)
