_target_: lnas.methods.evolution.DivsEvolution
batch: null  # Candidates proposed together. null is 1 from a table, and else 4 or the number of ranks if greater.
surrogate: paths  # It sees a cell's paths and counts. `counts` is a simpler one: see docs/diversity.md.
objectives: []  # Costs to trade against the score, such as [latency]. [] takes those that have several budgets.
