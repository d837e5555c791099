package service

func fileHandler(string) handler { return handler{} }
