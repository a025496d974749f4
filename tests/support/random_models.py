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
# Qwen2-VL-2B's widths, with a quarter of its layers.
QWEN2_VL_2B = {
    "vision": {"embed_dim": 1280, "hidden_size": 1536, "num_heads": 16, "patch_size": 14}
    | {"depth": 8, "initializer_range": 0.03},
    "text": {"hidden_size": 1536, "intermediate_size": 8960, "num_hidden_layers": 7}
    | {"num_attention_heads": 12, "num_key_value_heads": 2, "vocab_size": 151936}
    | {
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 1e6,
            "mrope_section": [16, 24, 24],
        }
    }
    | {"initializer_range": 0.03},
}
FULL_SIZE = {
    "qwen2-vl": QWEN2_VL_2B,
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


def _tokenizer(extra=(), framed=False, **named):
    """`named` are special tokens that become its attributes, such as `image_token`."""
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
        extra_special_tokens=named,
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


class _NoVideo:
    """Stands in for a video processor, which cannot be made without torchvision."""

    num_frames = fps = _auto_class = None
    model_input_names = ()


def _with_video(kind, images, tokenizer, **options):
    """It saves a video processor's config, as the real checkpoints have one."""

    class Processor(kind):
        def check_argument_for_proper_class(self, *_):
            pass

        def to_dict(self):
            video = {"video_processor_type": kind.__name__.replace("Processor", "VideoProcessor")}
            return super().to_dict() | {"video_processor": video}

    Processor.__name__ = kind.__name__
    return Processor(images, tokenizer, _NoVideo(), **options)


def _never_writes_markers(model):
    head = model.get_output_embeddings().weight.data
    head[len(SPECIAL) + len(WORDS) :] = 0
    return model


def _text(tokenizer, **more):
    return SIZE | IDS | {"vocab_size": len(tokenizer), "num_key_value_heads": 2} | more


def _qwen(family, processor, vision, text):
    markers = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>"]
    tokenizer = _tokenizer(markers)
    names = ("vision_start_token_id", "image_token_id", "vision_end_token_id", "video_token_id")
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}
    vision = {"depth": 2, "num_heads": 4, "patch_size": 8, "initializer_range": 0.25} | vision
    config = getattr(tf, f"{family}Config")(
        text_config=_text(tokenizer, **{"rope_parameters": rope} | text),
        vision_config=vision,
        tie_word_embeddings=False,
        **dict(zip(names, tokenizer.convert_tokens_to_ids(markers), strict=True)),
    )
    size = {"shortest_edge": 16 * 16, "longest_edge": 4096 * 4096}
    images = tf.Qwen2VLImageProcessorPil(size=size, patch_size=vision["patch_size"])
    template = TEMPLATE.replace("<image>", "".join(markers[:3]))
    model = getattr(tf, f"{family}ForConditionalGeneration")(config)
    return _never_writes_markers(model), [
        _with_video(processor, images, tokenizer, chat_template=template)
    ]


QWEN_VISION = {"hidden_size": 32, "intermediate_size": 48, "out_hidden_size": 32}


def qwen2_vl(vision=None, text=None):
    vision = vision or {"embed_dim": 32, "hidden_size": 32}
    return _qwen("Qwen2VL", tf.Qwen2VLProcessor, vision, text or {})


def _qwen2_5_vl():
    vision = QWEN_VISION | {"window_size": 32, "fullatt_block_indexes": [1]}
    return _qwen("Qwen2_5_VL", tf.Qwen2_5_VLProcessor, vision, {})


def _qwen3_vl():
    vision = QWEN_VISION | {"num_position_embeddings": 16, "deepstack_visual_indexes": [0]}
    return _qwen("Qwen3VL", tf.Qwen3VLProcessor, vision, {"head_dim": 8})


def _qwen3_5():
    text = {"head_dim": 32, "layer_types": ["linear_attention", "full_attention"]}
    text |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8}
    text |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
    vision = QWEN_VISION | {"num_position_embeddings": 16}
    return _qwen("Qwen3_5", tf.Qwen3VLProcessor, vision, text)


GRIDS = {"image_grid_pinpoints": [[32, 64], [64, 32], [64, 64]]}


def _llava_next():
    tokenizer = _tokenizer(["<image>"])
    config = tf.LlavaNextConfig(
        vision_config=tf.CLIPVisionConfig(**VISION),
        text_config=_llama(tokenizer),
        image_token_index=len(tokenizer) - 1,
        **GRIDS,
    )
    images = tf.LlavaNextImageProcessorPil(size={"shortest_edge": 32}, crop_size=SQUARE, **GRIDS)
    processor = tf.LlavaNextProcessor(
        images, tokenizer, 8, "default", TEMPLATE, num_additional_image_tokens=1
    )
    return _never_writes_markers(tf.LlavaNextForConditionalGeneration(config)), [processor]


def _llava_onevision():
    tokenizer = _tokenizer(["<image>", "<video>"])
    config = tf.LlavaOnevisionConfig(
        vision_config=tf.SiglipVisionConfig(**VISION),
        text_config=tf.Qwen2Config(**_text(tokenizer)),
        image_token_index=len(tokenizer) - 2,
        video_token_index=len(tokenizer) - 1,
        **GRIDS,
    )
    processor = _with_video(
        tf.LlavaOnevisionProcessor,
        tf.LlavaOnevisionImageProcessorPil(size=SQUARE, **GRIDS),
        tokenizer,
        num_image_tokens=16,
        vision_feature_select_strategy="full",
        chat_template=TEMPLATE,
    )
    return _never_writes_markers(tf.LlavaOnevisionForConditionalGeneration(config)), [processor]


def _internvl():
    tokenizer = _tokenizer(
        start_image_token="<img>",
        end_image_token="</img>",
        context_image_token="<IMG_CONTEXT>",
        video_token="<video>",
    )
    config = tf.InternVLConfig(
        vision_config=VISION,
        text_config=tf.Qwen2Config(**_text(tokenizer)),
        image_token_id=tokenizer.context_image_token_id,
        image_seq_length=4,
        tie_word_embeddings=False,
    )
    processor = _with_video(
        tf.InternVLProcessor,
        tf.GotOcr2ImageProcessorPil(size=SQUARE, max_patches=4),
        tokenizer,
        image_seq_length=4,
        chat_template=TEMPLATE.replace("<image>", "<IMG_CONTEXT>"),
    )
    return _never_writes_markers(tf.InternVLForConditionalGeneration(config)), [processor]


def _smolvlm2():
    tokenizer = _tokenizer(["<image>", *IDEFICS_TOKENS])
    images = tf.SmolVLMImageProcessorPil(
        size={"longest_edge": 96}, max_image_size={"longest_edge": 32}
    )
    config = tf.SmolVLMConfig(
        vision_config=VISION,
        text_config=_llama(tokenizer).to_dict(),
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=0,
    )
    processor = _with_video(
        tf.SmolVLMProcessor, images, tokenizer, image_seq_len=4, chat_template=TEMPLATE
    )
    return _never_writes_markers(tf.SmolVLMForConditionalGeneration(config)), [processor]


def _paligemma():
    tokenizer = _tokenizer(["caption", "en"], image_token="<image>")
    images = tf.SiglipImageProcessorPil(size=SQUARE, image_seq_length=16)
    images.image_seq_length = 16
    processor = tf.PaliGemmaProcessor(images, tokenizer)
    config = tf.PaliGemmaConfig(
        vision_config=tf.SiglipVisionConfig(**VISION, vision_use_head=False),
        text_config=tf.GemmaConfig(**_text(tokenizer, head_dim=8)),
        image_token_index=tokenizer.image_token_id,
        projection_dim=32,
        hidden_size=32,
        tie_word_embeddings=False,
    )
    return _never_writes_markers(tf.PaliGemmaForConditionalGeneration(config)), [processor]


def _gemma3():
    tokenizer = _tokenizer(boi_token="<boi>", eoi_token="<eoi>", image_token="<soft>")
    layers = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 16}
    config = tf.Gemma3Config(
        vision_config=VISION,
        text_config=_text(tokenizer, head_dim=8, **layers),
        mm_tokens_per_image=4,
        boi_token_index=tokenizer.boi_token_id,
        eoi_token_index=tokenizer.eoi_token_id,
        image_token_index=tokenizer.image_token_id,
        tie_word_embeddings=False,
    )
    model = tf.Gemma3ForConditionalGeneration(config)
    model.model.multi_modal_projector.mm_input_projection_weight.data.normal_(0, 0.25)
    template = TEMPLATE.replace("<image>", "<boi>")
    processor = tf.Gemma3Processor(tf.Gemma3ImageProcessorPil(size=SQUARE), tokenizer, template, 4)
    return _never_writes_markers(model), [processor]


def _florence2():
    tokenizer = _tokenizer(["What", "describe"], image_token="<image>")
    images = tf.CLIPImageProcessorPil(size={"height": 64, "width": 64}, do_center_crop=False)
    images.image_seq_length = 5
    vision = {"embed_dim": [8, 8, 16, 16], "depths": [1] * 4, "projection_dim": 32}
    vision |= {"num_heads": [2] * 4, "num_groups": [2] * 4, "initializer_range": 0.25}
    text = {"vocab_size": len(tokenizer), "d_model": 32, "init_std": 0.5} | IDS
    for side in ("encoder", "decoder"):
        text |= {f"{side}_layers": 1, f"{side}_attention_heads": 4, f"{side}_ffn_dim": 48}
    config = tf.Florence2Config(
        text_config=tf.BartConfig(**text),
        vision_config=vision,
        image_token_id=tokenizer.image_token_id,
        tie_word_embeddings=True,
    )
    model = tf.Florence2ForConditionalGeneration(config)
    model.generation_config.update(decoder_start_token_id=2, forced_bos_token_id=1, **IDS)
    return model, [tf.Florence2Processor(images, tokenizer)]


def _with_qformer(family, *qformer_tokenizer):
    tokenizer = _tokenizer(["short", "description", "<image>"])
    text = {"hidden_size": 32, "word_embed_proj_dim": 32, "ffn_dim": 48, "init_std": 0.25}
    text |= {"num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": len(tokenizer)}
    config = getattr(tf, f"{family}Config")(
        vision_config=VISION,
        qformer_config=SIZE | {"vocab_size": 32},
        text_config=tf.OPTConfig(**text, **IDS),
        num_query_tokens=4,
        image_token_index=len(tokenizer) - 1,
        initializer_range=0.25,
    )
    model = getattr(tf, f"{family}ForConditionalGeneration")(config)
    images = tf.BlipImageProcessorPil(size=SQUARE)
    processor = getattr(tf, f"{family}Processor")(
        images, tokenizer, *qformer_tokenizer, num_query_tokens=4
    )
    return model, [processor]


FAMILIES = {
    "qwen2-vl": qwen2_vl,
    "qwen2.5-vl": _qwen2_5_vl,
    "qwen3-vl": _qwen3_vl,
    "qwen3.5": _qwen3_5,
    "llava-next": _llava_next,
    "llava-onevision": _llava_onevision,
    "internvl": _internvl,
    "smolvlm2": _smolvlm2,
    "paligemma": _paligemma,
    "gemma3": _gemma3,
    "florence2": _florence2,
    "blip-2": lambda: _with_qformer("Blip2"),
    "instructblip": lambda: _with_qformer("InstructBlip", _tokenizer(["A", ":", "image"], True)),
    "idefics3": idefics3,
    "llava": _llava,
    "blip": blip,
    "git": _git,
    "vit-gpt2": vit_gpt2,
}


def save_tiny(family, folder, seed=0, dtype=torch.float32):
    torch.manual_seed(seed)
    model, preprocessors = FAMILIES[family]()
    for part in (model.to(dtype), *preprocessors):
        part.save_pretrained(folder)
    return str(folder)


def save_tiny_resnet(folder):
    torch.manual_seed(0)
    config = tf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16, 16, 32], depths=[1] * 4)
    tf.ResNetModel(config).save_pretrained(folder)
    return str(folder)
