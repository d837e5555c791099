package guest

func (a *Agent) terminals() part { return part{} }
