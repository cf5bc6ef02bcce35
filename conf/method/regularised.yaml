_target_: lnas.methods.evolution.RegularisedEvolution
batch: null  # Candidates proposed together. null is 1 from a table, and else 4 or the number of ranks if greater.
objectives: []  # Costs to trade against the score, such as [latency]. [] takes those that have several budgets.
