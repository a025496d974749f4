"""Which checkpoints the tuned path can run exactly."""

from raycap.captioners.checkpoint import Checkpoint
from raycap.captioners.smolvlm.resample import FILTERS

# Entries of generation_config.json that leave greedy decoding plain.
PLAIN_GENERATION = {
    *("bos_token_id", "eos_token_id", "pad_token_id", "max_length", "max_new_tokens", "use_cache"),
    *("do_sample", "temperature", "top_k", "top_p", "output_attentions", "output_hidden_states"),
    *("_from_model_config", "transformers_version"),
}


def has_tuned_path(checkpoint: Checkpoint) -> bool:
    text, vision = (
        checkpoint.config.get("text_config", {}),
        checkpoint.config.get("vision_config", {}),
    )
    rope = text.get("rope_parameters") or text.get("rope_scaling") or {}
    steps = ("do_resize", "do_rescale", "do_normalize")
    return (
        checkpoint.config.get("model_type") in ("idefics3", "smolvlm")
        and text.get("model_type", "llama") == "llama"
        and text.get("hidden_act", "silu") == "silu"
        and rope.get("rope_type", "default") in ("default", "llama3")
        and vision.get("hidden_act", "gelu_pytorch_tanh") == "gelu_pytorch_tanh"
        and all(checkpoint.image_config.get(step, True) for step in steps)
        and checkpoint.image_config.get("resample", 1) in FILTERS
        and "longest_edge" in checkpoint.image_config.get("size", {})
        and "longest_edge" in checkpoint.image_config.get("max_image_size", {})
        and checkpoint.generation_config.keys() <= PLAIN_GENERATION
    )
