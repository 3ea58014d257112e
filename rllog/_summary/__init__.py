"""The methods of torch's and tensorboardX's `SummaryWriter`, over any of our loggers."""
