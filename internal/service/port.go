package service

func portHandler(string) handler { return handler{} }
