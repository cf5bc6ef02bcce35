defaults: [train, _self_]
kind: table
