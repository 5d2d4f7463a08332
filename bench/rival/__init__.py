"""LoRA beside graft, on the same model, jobs and machine."""
