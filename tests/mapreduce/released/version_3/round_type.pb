
›
DB

total:


server"

values:
	
clients"SQ
:


server"
53:1


server!

mean"

squares"