"""Trains a LoRA adapter, on the CPU, to sort tickets into fixed labels.

    pip install torch peft
    python3 train.py train.jsonl held-out.jsonl out

Each line of both files is {"text": ..., "label": ...}. This script gives no score: the desk
measures the adapter itself, through the server that will run it.
"""

import argparse
import json
import random
import sys
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

BATCH = 8
NOT_SCORED = -100


def read(path: Path) -> list[tuple[str, str]]:
    tickets = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").split("\n"), 1):
        try:
            if line.strip():
                ticket = json.loads(line)
                tickets.append((ticket["text"].strip(), ticket["label"].strip().lower()))
        except (ValueError, KeyError, TypeError, AttributeError):
            sys.exit(f'{path}, line {number}: write {{"text": "...", "label": "..."}}')
    return tickets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tickets", type=Path, help="the tickets to learn from")
    parser.add_argument("held_out", type=Path, help="the desk's --held-out file; none of it is learned")
    parser.add_argument("out", type=Path, help="gets adapter/, and merged/ for a server that takes no adapters")
    parser.add_argument("--base", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a model's name or folder")
    parser.add_argument("--epochs", type=int, default=1, help="0 gives an adapter that has learned nothing")
    parser.add_argument("--bf16", action="store_true", help="compute in bfloat16, which is faster on a CPU that has it")
    options = parser.parse_args()

    held_out = read(options.held_out)
    labels = sorted({label for _, label in held_out})
    kept_back = {text.lower() for text, _ in held_out}
    tickets = [(text, label) for text, label in read(options.tickets) if text.lower() not in kept_back]
    if not tickets:
        sys.exit("no ticket is left to learn from, once the held-out ones are taken out")
    if unknown := {label for _, label in tickets} - set(labels):
        sys.exit(f"no held-out ticket has these labels: {', '.join(sorted(unknown))}")
    # The desk reads the same file, so the adapter is asked just as it was taught.
    prompt = Path(__file__).with_name("sorting-prompt.txt").read_text().strip().format(labels=", ".join(labels))

    random.seed(0)
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(options.base)
    base = AutoModelForCausalLM.from_pretrained(options.base, dtype=torch.float32)
    # Adapting only the upper half saves half of the backward pass.
    depth = base.config.num_hidden_layers
    projections = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
    upper_half = list(range(depth // 2, depth))
    lora = LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16, target_modules=projections, layers_to_transform=upper_half)
    model = get_peft_model(base, lora)

    def encode(text: str, label: str) -> tuple[list[int], list[int]]:
        messages = [{"role": "system", "content": prompt}, {"role": "user", "content": text}]
        asked = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)["input_ids"]
        answer = tokenizer.encode(label + tokenizer.eos_token, add_special_tokens=False)
        return asked + answer, [NOT_SCORED] * len(asked) + answer

    def padded(rows: list[list[int]], filler: int) -> torch.Tensor:
        return torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], True, filler)

    examples = [encode(*ticket) for _ in range(options.epochs) for ticket in random.sample(tickets, len(tickets))]
    batches = [examples[start : start + BATCH] for start in range(0, len(examples), BATCH)]
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], lr=2e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(batches))
    model.train()
    for step, batch in enumerate(batches, 1):
        # Padding comes last and is not scored, so it needs no mask.
        inputs = padded([tokens for tokens, _ in batch], tokenizer.eos_token_id)
        targets = padded([scored for _, scored in batch], NOT_SCORED)
        with torch.autocast("cpu", torch.bfloat16, enabled=options.bf16):
            loss = model(input_ids=inputs, labels=targets).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        print(f"step {step} of {len(batches)}: loss {loss.item():.3f}", flush=True)

    model.save_pretrained(options.out / "adapter")
    model.merge_and_unload().save_pretrained(options.out / "merged")
    tokenizer.save_pretrained(options.out / "merged")
    print(f"Learned from {len(examples)} tickets, and wrote {options.out}.")


if __name__ == "__main__":
    main()
