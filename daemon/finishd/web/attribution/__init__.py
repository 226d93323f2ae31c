"""What NVRx's ft_launcher asks of an attribution service. It needs no daemon and no store."""
