from family_cases import Case
from tokenizer_support import roberta_files, t5_file, word_list, xlm_file

BERT = {
    "vocab_size": 1024,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 256,
}
ROBERTA = BERT | {"type_vocab_size": 1, "max_position_embeddings": 258}
LABELS = {"id2label": {0: "no", 1: "maybe", 2: "yes"}}
CLASSIFIER = "AutoModelForSequenceClassification"
T5 = {
    "vocab_size": 640,
    "d_model": 64,
    "d_kv": 32,
    "d_ff": 128,
    "num_layers": 3,
    "num_heads": 4,
    "decoder_start_token_id": 0,
    # T5 does not scale its attention, so norms near 1 would magnify every rounding error.
    "initializer_factor": 0.4,
}
FLAN = T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
WHOLE = ("position_embeddings", "token_type_embeddings", "pooler", "classifier", "cls.", "lm_head")


def bert(model_type, settings, auto="AutoModel", remarks=(), **options):
    tokenizers = {"bert": word_list, "roberta": roberta_files, "xlm-roberta": xlm_file}
    return Case(
        model_type,
        settings,
        auto,
        write_tokenizer=tokenizers[model_type],
        remarks=("hidden_act", *remarks),
        is_causal=False,
        replicated=WHOLE,
        **options,
    )


def t5(settings, auto="AutoModelForSeq2SeqLM"):
    return Case("t5", settings, auto, write_tokenizer=t5_file, is_causal=False)


CASES = {
    "bert": bert("bert", BERT),
    "bert-reranker": bert("bert", BERT | {"num_labels": 1}, CLASSIFIER, ("type_vocab_size",)),
    "bert-masked": bert("bert", BERT, "AutoModelForMaskedLM", ("cls.",), comes_back=False),
    "roberta": bert("roberta", ROBERTA),
    # Its positions start at 4. No prompt has this token, which Transformers would not count.
    "roberta-classifier": bert("roberta", ROBERTA | {"pad_token_id": 3}, CLASSIFIER),
    "xlm-roberta": bert("xlm-roberta", ROBERTA),
    "xlm-roberta-classifier": bert("xlm-roberta", ROBERTA | LABELS, CLASSIFIER),
    "t5": t5(T5),
    "t5-flan": t5(FLAN | {"num_decoder_layers": 2, "relative_attention_num_buckets": 16}),
    "t5-encoder": t5(FLAN, "AutoModelForTextEncoding"),
}
