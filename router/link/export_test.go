package link

var (
	VerifyHost   = verifyHost
	WatchSilence = watchSilence
)
