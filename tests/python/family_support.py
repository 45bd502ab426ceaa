"""Small random models of every family in the table."""

import copy
import importlib
import pkgutil

import torch

import family_cases

FAMILIES = {
    name: case
    for module in pkgutil.iter_modules(family_cases.__path__)
    for name, case in importlib.import_module(f"family_cases.{module.name}").CASES.items()
}
# Longer than the models' sliding windows.
IDS = [(37 * at + 11) % 500 + 20 for at in range(40)]


def families_that(test):
    return [name for name, case in FAMILIES.items() if test(case)]


def tiny_family(folder, name, dtype=torch.float32):
    """Save a model with no parameter left at 0 or 1, and its tokenizer. Return the model."""
    import transformers

    case = FAMILIES[name]
    config = transformers.AutoConfig.for_model(case.model_type, **copy.deepcopy(case.settings))
    torch.manual_seed(0)
    model = getattr(transformers, case.auto).from_config(config, attn_implementation="eager").eval()
    stored = {each.data_ptr(): each for each in model.state_dict().values()}
    for tensor in stored.values():
        if tensor.is_floating_point():
            tensor.add_(torch.randn_like(tensor) * ((1, *tensor.shape)[-1] + 4) ** -0.5)
    case.adjust(model)
    model.to(dtype).save_pretrained(folder, **case.saving)
    case.write_tokenizer(folder)
    return model


def outputs_of(model, ids=IDS):
    """The logits of the last token, or the hidden states of a model that has no head."""
    inputs = {"input_ids": torch.tensor([ids])}
    if getattr(model.config, "is_encoder_decoder", False):
        inputs["decoder_input_ids"] = inputs["input_ids"][:, :8]
    with torch.no_grad():
        result = model(**inputs)
    if "logits" not in result:
        return result.last_hidden_state[0].float()
    return (result.logits[0, -1] if result.logits.ndim == 3 else result.logits[0]).float()


def distance(found, expected):
    return float((torch.as_tensor(found) - expected).norm() / expected.norm())


def load_whole(folder, **options):
    """The model of the class that the config names, which must miss no weight and drop none."""
    import transformers

    class_name = transformers.AutoConfig.from_pretrained(folder).architectures[0]
    model, notes = getattr(transformers, class_name).from_pretrained(
        folder, output_loading_info=True, attn_implementation="eager", **options
    )
    assert not any(notes.values()), notes
    return model
