package guest

func (a *Agent) activity() part { return part{} }
