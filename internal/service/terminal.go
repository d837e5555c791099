package service

func terminalHandler(string) handler { return handler{} }
