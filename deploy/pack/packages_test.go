package main

import "testing"

func TestPackageVersionsHaveNoHyphen(t *testing.T) {
	for semVer, want := range map[string]string{
		"1.2.3":                             "1.2.3",
		"1.2.3-rc.1":                        "1.2.3~rc.1",
		"1.2.3+my-build":                    "1.2.3+my.build",
		"1.2.4-0.20270304150000-abcd+dirty": "1.2.4~0.20270304150000.abcd+dirty",
	} {
		if got := packageVersion(semVer); got != want {
			t.Errorf("%s: got %s, want %s", semVer, got, want)
		}
	}
}
