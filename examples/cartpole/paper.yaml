labels: {lr: '$\alpha$', train/return: Return, test/return: Test return, step: Environment steps}
order: [lr=0.03, lr=0.01, lr=0.002]
baselines: {Solved: 475}
width: 3.25
rc: {font.size: 8}
