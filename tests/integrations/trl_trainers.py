import datasets
import peft
import torch
import transformers
import trl
from accelerate.state import AcceleratorState
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = ["<pad>", "</s>", *"abcdefghijklmn"]


def tokenizer():
    core = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "a"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>", eos_token="</s>")


def text(start, length):
    return "".join(f" {WORDS[2 + (start + 3 * at) % 14]}" for at in range(length))


def make(folder, kind="SFT", lora=True, attention="sdpa", parts=None, **settings):
    """TRL's defaults, which include checkpointing and bf16, on rows of uneven length."""
    AcceleratorState._reset_state(True)  # It belongs to the process, and remembers the precision.
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=16, initializer_range=0.2, attn_implementation=attention, **sizes)
    answers = ["completion"] if kind == "SFT" else ["chosen", "rejected"]
    rows = [
        {"prompt": text(n, 2 + n % 5)} | {name: text(n + at, 1 + (7 * n + at) % 16) for at, name in enumerate(answers)}
        for n in range(24)
    ]
    usual = {"max_steps": 4, "per_device_train_batch_size": 4, "learning_rate": 1e-2, "logging_steps": 1}
    usual |= {"use_cpu": True, "report_to": [], "save_strategy": "no", "disable_tqdm": True}
    data = datasets.Dataset.from_list(rows)
    return getattr(trl, f"{kind}Trainer")(
        transformers.LlamaForCausalLM(config),
        args=getattr(trl, f"{kind}Config")(str(folder), **usual | settings),
        train_dataset=data,
        eval_dataset=data.select(range(4)),
        processing_class=tokenizer(),
        peft_config=peft.LoraConfig(r=2, task_type="CAUSAL_LM") if lora else None,
        **parts or {},
    )
