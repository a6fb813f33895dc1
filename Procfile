node1: kvstore serve --id 1 --data kvstore-dev/node1 --listen 127.0.0.1:7401 --peers 1=127.0.0.1:7501,2=127.0.0.1:7502,3=127.0.0.1:7503
node2: kvstore serve --id 2 --data kvstore-dev/node2 --listen 127.0.0.1:7402 --peers 1=127.0.0.1:7501,2=127.0.0.1:7502,3=127.0.0.1:7503
node3: kvstore serve --id 3 --data kvstore-dev/node3 --listen 127.0.0.1:7403 --peers 1=127.0.0.1:7501,2=127.0.0.1:7502,3=127.0.0.1:7503
