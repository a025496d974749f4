"""Random-weight captioners of each family, tiny by default, saved as users' checkpoints are."""

import torch
import transformers as tf
from tokenizers import Tokenizer, models, pre_tokenizers, processors

WORDS = "a the cat dog sink toilet red white on in street sign of photo".split()  # noqa: SIM905
SPECIAL = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
TILE_TOKENS = [f"<row_{r}_col_{c}>" for r in range(1, 7) for c in range(1, 7)]
IDEFICS_TOKENS = ["<fake_token_around_image>", "<global-img>", "<end_of_utterance>", *TILE_TOKENS]
TEMPLATE = (
    "<s>{% for part in messages[0].content %}"
    "{{ '<image>' if part.type == 'image' else ' ' + part.text }}{% endfor %} a"
)
IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
# Wide initial weights, so that captions depend on the image and differ in length.
SIZE = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.25,
}
VISION = SIZE | {"image_size": 32, "patch_size": 8}
SMOLVLM_256M = {
    "vision": {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12}
    | {"num_attention_heads": 12, "image_size": 512, "patch_size": 16},
    "text": {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
    | {"num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49280}
    | {"initializer_range": 0.04},
    "longest_edge": 2048,
    "scale_factor": 4,
}
TINY_GPT2 = {"n_embd": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.25}
WIDE = {"initializer_range": 0.1}
FULL_SIZE = {
    "idefics3": SMOLVLM_256M,
    "blip": {
        "text": {"vocab_size": 30524, "num_attention_heads": 12} | WIDE,
        "vision": {"image_size": 384} | WIDE,
    },
    "vit-gpt2": {"text": {"vocab_size": 50257} | WIDE, "vision": {"image_size": 224} | WIDE},
}


def _square(vision):
    return dict.fromkeys(("height", "width"), vision["image_size"])


SQUARE = _square(VISION)


def _tokenizer(extra=(), framed=False):
    vocabulary = {word: index for index, word in enumerate([*SPECIAL.values(), *WORDS])}
    core = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    if framed:
        frame = [("<s>", 1), ("</s>", 2)]
        core.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=frame)
    tokenizer = tf.PreTrainedTokenizerFast(
        tokenizer_object=core,
        sep_token="</s>",
        model_input_names=["input_ids", "attention_mask"],
        **SPECIAL,
    )
    tokenizer.add_tokens(list(extra), special_tokens=True)
    return tokenizer


def _llama(tokenizer, **size):
    tiny = SIZE | {"vocab_size": len(tokenizer), "num_key_value_heads": 2}
    return tf.LlamaConfig(**(tiny | size), **IDS)


def idefics3(vision=VISION, text=None, longest_edge=96, scale_factor=2):
    tokenizer = _tokenizer(["<image>", *IDEFICS_TOKENS])
    images = tf.Idefics3ImageProcessorPil(
        size={"longest_edge": longest_edge}, max_image_size={"longest_edge": vision["image_size"]}
    )
    config = tf.Idefics3Config(
        vision_config=vision,
        text_config=_llama(tokenizer, **(text or {})).to_dict(),
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        scale_factor=scale_factor,
        pad_token_id=0,
    )
    model = tf.Idefics3ForConditionalGeneration(config)
    model.lm_head.weight.data[len(SPECIAL) + len(WORDS) :] = 0
    tokens = model.model.image_seq_len
    return model, [tf.Idefics3Processor(images, tokenizer, tokens, chat_template=TEMPLATE)]


def _llava():
    tokenizer = _tokenizer(["<image>"])
    config = tf.LlavaConfig(
        vision_config=tf.CLIPVisionConfig(**VISION),
        text_config=_llama(tokenizer),
        image_token_index=len(tokenizer) - 1,
    )
    processor = tf.LlavaProcessor(
        tf.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=SQUARE),
        tokenizer,
        patch_size=8,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=TEMPLATE,
    )
    model = tf.LlavaForConditionalGeneration(config)
    model.lm_head.weight.data[-1] = 0
    return model, [processor]


def blip(text=SIZE, vision=VISION):
    tokenizer = _tokenizer(framed=True)
    text = {"vocab_size": len(tokenizer), "sep_token_id": 2} | IDS | text
    spread = text["initializer_range"]
    config = tf.BlipConfig(text_config=text, vision_config=vision, initializer_range=spread)
    processor = tf.BlipProcessor(tf.BlipImageProcessorPil(size=_square(vision)), tokenizer)
    return tf.BlipForConditionalGeneration(config), [processor]


def _git():
    tokenizer = _tokenizer(framed=True)
    config = tf.GitConfig(vision_config=VISION, vocab_size=len(tokenizer), **SIZE, **IDS)
    images = tf.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=SQUARE)
    return tf.GitForCausalLM(config), [tf.GitProcessor(images, tokenizer)]


def vit_gpt2(text=TINY_GPT2, vision=VISION):
    tokenizer = _tokenizer()
    decoder = tf.GPT2Config(**{"vocab_size": len(tokenizer)} | text, **IDS)
    config = tf.VisionEncoderDecoderConfig.from_encoder_decoder_configs(
        tf.ViTConfig(**vision), decoder
    )
    model = tf.VisionEncoderDecoderModel(config)
    model.generation_config.update(decoder_start_token_id=1, **IDS)
    return model, [tf.ViTImageProcessorPil(size=_square(vision)), tokenizer]


FAMILIES = {
    "idefics3": idefics3,
    "llava": _llava,
    "blip": blip,
    "git": _git,
    "vit-gpt2": vit_gpt2,
}


def save_tiny(family, folder, seed=0):
    torch.manual_seed(seed)
    model, preprocessors = FAMILIES[family]()
    for part in (model, *preprocessors):
        part.save_pretrained(folder)
    return str(folder)


def save_tiny_resnet(folder):
    torch.manual_seed(0)
    config = tf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16, 16, 32], depths=[1] * 4)
    tf.ResNetModel(config).save_pretrained(folder)
    return str(folder)
