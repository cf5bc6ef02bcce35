_target_: lnas.spaces.gnn.GraphSpace
channels: 32
cells: 1
blocks: 3
dropout: 0.0  # Before each cell and the head.
input_dropout: 0.0
operations: [none, skip_connect, linear, edge_conv, mr_conv, gat, gcn, gin, sage, res_sage]
