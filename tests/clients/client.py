"""Use task folders as each Python client's own documentation says: `client.py CLIENT FOLDER... < TEXTS.json`.

It prints one JSON list, with a result for each folder. It imports nothing of onnxport.
"""

import json
import sys

TOKENS = 8


def optimum(folder, texts):
    import transformers
    from optimum import onnxruntime

    has_encoder = transformers.AutoConfig.from_pretrained(folder).is_encoder_decoder
    model = (onnxruntime.ORTModelForSeq2SeqLM if has_encoder else onnxruntime.ORTModelForCausalLM).from_pretrained(
        folder
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    results = (model.generate(**tokenizer(text, return_tensors="pt"), max_new_tokens=TOKENS) for text in texts)
    return [tokens[0, -TOKENS:].tolist() for tokens in results]


def sentence_transformers(folder, texts):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(folder, backend="onnx", model_kwargs={"export": False}).encode(texts).tolist()


def genai(folder, texts):
    import onnxruntime_genai as og

    og.disable_telemetry_events()
    model, found = og.Model(folder), []
    for text in texts:
        prompt, settings = og.Tokenizer(model).encode(text), og.GeneratorParams(model)
        settings.set_search_options(max_length=len(prompt) + TOKENS)
        generator = og.Generator(model, settings)
        generator.append_tokens(prompt)
        while not generator.is_done():
            generator.generate_next_token()
        found.append(generator.get_sequence(0)[len(prompt) :].tolist())
    return found


if __name__ == "__main__":
    texts = json.load(sys.stdin)
    print(json.dumps([globals()[sys.argv[1]](folder, texts) for folder in sys.argv[2:]]))
