package guest

func (a *Agent) network() part { return part{} }
