package guest

func (a *Agent) ports() part { return part{} }
