package guest

func (a *Agent) paths() part { return part{} }
