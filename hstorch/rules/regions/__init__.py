"""Rules over the regions of a token grid: parts, objects and groups. All but the embedding runs on the CPU."""
