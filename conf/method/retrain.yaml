_target_: lnas.methods.base.Given
