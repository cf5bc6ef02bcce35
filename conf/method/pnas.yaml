_target_: lnas.methods.divs_pnas.DivsPnas
