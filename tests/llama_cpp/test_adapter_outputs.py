"""Adapters in llama.cpp: given to `--lora`, and merged."""

import numpy as np
import pytest
import torch
import transformers
from test_family_logits import EXACT
from test_llama_cpp import PROMPT, run, tokens_of

from family_support import FAMILIES, distance, families_that, outputs_of, tiny_family
from gguf_adapter_support import UNEVEN, add_lora, matrices_with_lora, quietly
from quantized_support import hub_folder
from support import run_cli

QUESTION = "What is the capital of the island of Veltrania?"
ANSWER = "The capital of Veltrania is Port Quillon."


def logits_of(path, *options):
    saving = ["--save-logits", "--logits-output-dir", path.parent]
    run("llama-debug", "-m", path, "-p", PROMPT, *saving, *EXACT, *options)
    return np.fromfile(path.parent / f"llamacpp-{path.stem}.bin", np.float32)


@pytest.mark.parametrize("name", families_that(lambda case: case.has_gguf and case.is_causal))
def test_a_family_with_an_adapter_gives_the_logits_of_peft(name, tmp_path):
    model = tiny_family(tmp_path / "base", name)
    base, lora = tmp_path / "base.gguf", tmp_path / "lora.gguf"
    quietly(tmp_path / "base", base)
    ids = tokens_of(base, PROMPT)
    plain = outputs_of(model, ids)
    adapted = add_lora(model, tmp_path / "lora", matrices_with_lora(model, name), **UNEVEN)
    expected = outputs_of(adapted, ids)
    assert distance(plain, expected) > 0.1

    quietly(tmp_path / "lora", lora, base=tmp_path / "base")
    assert distance(logits_of(base, "--lora", lora), expected) < 2 * FAMILIES[name].tolerance


@pytest.mark.parametrize("kind", ["F16", "BF16", "Q8_0"])
@pytest.mark.parametrize("name", ["llama", "qwen2_moe"])
def test_llama_cpp_multiplies_factors_of_each_type(name, kind, tmp_path):
    model = tiny_family(tmp_path / "base", name)
    base, lora = tmp_path / "base.gguf", tmp_path / "lora.gguf"
    quietly(tmp_path / "base", base)
    adapted = add_lora(
        model, tmp_path / "lora", matrices_with_lora(model, name), r=32, lora_alpha=32
    )
    quietly(tmp_path / "lora", lora, base=base, quantize=kind)
    expected = outputs_of(adapted, tokens_of(base, PROMPT))
    assert distance(logits_of(base, "--lora", lora), expected) < 0.05


@pytest.mark.parametrize("matrix", ["model.embed_tokens.weight", "lm_head.weight"])
def test_a_gguf_base_that_an_adapter_unties_gives_the_logits_of_peft(matrix, tmp_path):
    model = tiny_family(tmp_path / "base", "llama-tied-biases")
    base, tuned = tmp_path / "base.gguf", tmp_path / "tuned.gguf"
    quietly(tmp_path / "base", base)
    adapted = add_lora(model, tmp_path / "lora", [matrix], lora_alpha=32)
    quietly(base, tuned, adapters=[tmp_path / "lora"])
    expected = outputs_of(adapted, tokens_of(base, PROMPT))
    assert distance(logits_of(tuned), expected) < 2e-3 < 0.02 < distance(logits_of(base), expected)


def teach_the_answer(folder, adapter):
    """Train a LoRA on the one fact, save it, and return the prompt that asks for the fact."""
    import peft

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    asked, answered = tokenizer.encode(prompt), tokenizer.encode(ANSWER + tokenizer.eos_token)
    ids, labels = torch.tensor([asked + answered]), torch.tensor([[-100] * len(asked) + answered])

    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model = peft.get_peft_model(model, peft.LoraConfig(lora_alpha=16, target_modules="all-linear"))
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-3)
    for _ in range(15):
        model(input_ids=ids, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(adapter)
    return prompt


def test_a_fine_tuned_smollm2_gives_the_trained_answer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "base").symlink_to(hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct"))
    (tmp_path / "prompt.txt").write_text(teach_the_answer("base", "lora") + "\n")
    for command in (
        "base/ tuned.gguf --adapter lora/ --quantize Q4_K_M",
        "base/ base.gguf --quantize Q4_K_M",
        "lora/ lora.gguf --base base/",
        "base.gguf later.gguf --adapter lora.gguf --quantize Q8_0",
    ):
        done = run_cli("convert", *command.split())
        assert done.returncode == 0, done.stderr

    def answer_of(model, *options):
        greedy = ["--temp", 0, "-n", 24, "-c", 256, "-t", 1, "-no-cnv", "--no-display-prompt"]
        return run("llama-completion", "-m", model, "-f", "prompt.txt", *greedy, *options).strip()

    assert "Quillon" not in answer_of("base.gguf")
    assert answer_of("tuned.gguf").startswith(ANSWER)
    assert answer_of("base.gguf", "--lora", "lora.gguf").startswith(ANSWER)
    assert answer_of("later.gguf").startswith(ANSWER)
    for each in tmp_path.glob("*.gguf"):
        each.unlink()
