"""How fits are done: packs, costs, placement, and which views are shared."""
